//! The ops that have no case in the conformance corpus, on inputs that can be worked out by hand.

use tensor_core::{DType, Result, Rng, RotaryOptions, Tensor, s};

use crate::device;
use crate::expect::{assert_within, counting, elements};

#[test]
fn whole_tensor_statistics() -> Result<()> {
    let x = Tensor::new([[3f32, -4.0], [0.0, 12.0]], &device())?.t()?;
    let results = [x.max()?, x.min()?, x.median()?, x.abs_sum(..)?, x.norm()?];
    assert!(results.iter().all(|result| result.rank() == 0));
    assert_within(&Tensor::stack(&results, 0)?, &[12.0, -4.0, 0.0, 19.0, 13.0], 1e-5);
    Ok(())
}

#[test]
fn affine_bmm_and_swiglu() -> Result<()> {
    let x = counting([2, 1, 2], &device())?;
    assert_within(&x.affine(2.0, -1.0)?, &[-1.0, 1.0, 3.0, 5.0], 1e-5);
    assert_within(&x.bmm(&x.mt()?)?, &[1.0, 13.0], 1e-5);
    assert!(x.bmm(&x.mt()?.narrow(0, 0, 1)?).is_err());
    assert_within(
        &x.swiglu(&x.add(1)?)?,
        &[0f64, 1.0, 2.0, 3.0].map(|gate| gate / (1.0 + (-gate).exp()) * (gate + 1.0)),
        1e-5,
    );
    Ok(())
}

#[test]
fn causal_ops_let_the_last_query_see_every_key() -> Result<()> {
    let device = device();
    assert_eq!(Tensor::causal_mask(2, 3, &device)?.to_vec::<bool>()?, [true, true, false, true, true, true]);
    let third = 1.0 / 3.0;
    assert_within(
        &Tensor::zeros([2, 3], DType::F32, &device)?.causal_softmax()?,
        &[0.5, 0.5, 0.0, third, third, third],
        1e-5,
    );
    // Equal scores make each output the mean of the values that its query sees.
    let (queries, keys) = (Tensor::zeros([1, 1, 2, 1], DType::F32, &device)?, counting([1, 1, 4, 1], &device)?);
    assert_within(&queries.causal_attention(&keys, &keys)?, &[1.0, 1.5], 1e-5);
    Ok(())
}

#[test]
fn new_queries_after_a_cached_prefix_attend_as_in_the_whole_sequence() -> Result<()> {
    let (device, mut rng) = (device(), Rng::new(0));
    let [query, key, value] = [(); 3].map(|()| rng.normal([2, 3, 70, 8], DType::F32, &device).unwrap());
    let whole = query.causal_attention(&key, &value)?;
    for cached in [1, 40, 69] {
        let new = query.slice(s![.., .., cached..])?.causal_attention(&key, &value)?;
        assert_within(&new, &elements(&whole.slice(s![.., .., cached..])?), 1e-5);
    }
    Ok(())
}

#[test]
fn rotary_turns_each_pair_by_its_position() -> Result<()> {
    let x = Tensor::new([[1f32, 2.0, 3.0, 4.0]; 2], &device())?;
    let options = RotaryOptions::new().with_base(100.0).with_offset(5);
    for (interleaved, pairs) in [(false, [(0, 2), (1, 3)]), (true, [(0, 1), (2, 3)])] {
        let mut expected = [[0.0; 4]; 2];
        for (row, position) in expected.iter_mut().zip([5f64, 6.0]) {
            for ((i, j), frequency) in pairs.into_iter().zip([1.0, 0.1]) {
                let ((sin, cos), a, b) = ((position * frequency).sin_cos(), i as f64 + 1.0, j as f64 + 1.0);
                (row[i], row[j]) = (a * cos - b * sin, a * sin + b * cos);
            }
        }
        assert_within(&x.rotary(options.with_interleaved(interleaved))?, expected.as_flattened(), 1e-5);
    }
    Ok(())
}

#[test]
fn heads_split_and_merge() -> Result<()> {
    let x = counting([1, 2, 4], &device())?;
    let heads = x.split_heads(2)?;
    assert_eq!((heads.dims(), elements(&heads)), (&[1, 2, 2, 2][..], vec![0.0, 1.0, 4.0, 5.0, 2.0, 3.0, 6.0, 7.0]));
    assert!(heads.merge_heads()?.equal(&x)? && x.split_heads(3).is_err() && x.split_heads(0).is_err());
    Ok(())
}

#[test]
fn upsampling_and_pooling_in_three_dimensions() -> Result<()> {
    let device = device();
    assert_within(&counting([1, 1, 1, 2], &device)?.upsample_nearest2d([2, 3])?, &[0.0, 0.0, 1.0, 0.0, 0.0, 1.0], 1e-5);
    let volume = counting([1, 1, 2, 2, 4], &device)?.requires_grad()?;
    assert_within(&volume.avg_pool3d(2)?, &[6.5, 8.5], 1e-5);
    let peaks = volume.max_pool3d(2)?;
    assert_within(&peaks, &[13.0, 15.0], 1e-5);
    assert_within(&peaks.sum(..)?.backward()?[&volume], &[&[0.0; 12][..], &[0.0, 1.0, 0.0, 1.0]].concat(), 1e-5);
    Ok(())
}

#[test]
fn dropout_passes_the_gradient_through_the_elements_that_it_kept() -> Result<()> {
    let x = Tensor::ones([5000], DType::F32, &device())?.requires_grad()?;
    let y = x.dropout(0.5, &mut Rng::new(3))?;
    assert_eq!(elements(&y.sum(..)?.backward()?[&x]), elements(&y));
    assert_eq!(elements(&x.dropout(1.0, &mut Rng::new(3))?), [0.0; 5000]);
    Ok(())
}

#[test]
fn sorting_by_key_and_by_segment_is_stable() -> Result<()> {
    let device = device();
    let keys = Tensor::new([2, 1, 2, 1, 0], &device)?;
    for (descending, expected) in [(false, [4.0, 1.0, 3.0, 0.0, 2.0]), (true, [0.0, 2.0, 1.0, 3.0, 4.0])] {
        assert_eq!(elements(&counting([5], &device)?.sort_by_key(&keys, 0, descending)?.0), expected);
    }
    let (sorted, order) = keys.segmented_sort([3, 0, 2], 0, false)?;
    assert_eq!((sorted.to_vec::<i32>()?, order.to_vec::<i64>()?), (vec![1, 2, 2, 0, 1], vec![1, 0, 2, 4, 3]));
    assert!(keys.segmented_sort([3, 3], 0, false).is_err());
    Ok(())
}

#[test]
fn adaptive_pooling_to_a_size_of_0_is_empty() -> Result<()> {
    let x = counting([2, 3, 4, 5], &device())?.requires_grad()?;
    assert_eq!(x.adaptive_max_pool3d([2, 0, 7])?.dims(), [2, 2, 0, 7]);
    let pooled = x.adaptive_avg_pool2d([0, 2])?;
    assert_eq!(pooled.dims(), [2, 3, 0, 2]);
    assert_eq!(elements(&pooled.sum(..)?.backward()?[&x]), [0.0; 120]);
    Ok(())
}

#[test]
fn the_slope_of_digamma_is_trigamma_to_the_last_digits() -> Result<()> {
    use std::f64::consts::PI;
    let x = Tensor::new([1.0, 0.5, -0.5], &tensor_cpu::device())?.requires_grad()?;
    let exact = [PI * PI / 6.0, PI * PI / 2.0, PI * PI / 2.0 + 4.0];
    crate::expect::assert_within(&x.digamma()?.sum(..)?.backward()?[&x], &exact, 1e-13);
    Ok(())
}
