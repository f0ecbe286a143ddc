//! Kinds of fault that users have reported in other tensor libraries, each at a small input with a known answer.

use std::thread;

use tensor_core::{AttentionOptions, ConvOptions, DType, ErrorKind, PoolOptions, Result, Rng, Tensor, s};

use crate::device;
use crate::expect::{assert_values, assert_within, counting, gradients, values};

const INF: f32 = f32::INFINITY;
const NAN: f32 = f32::NAN;

#[test]
fn an_element_is_read_at_its_offset() -> Result<()> {
    assert_eq!(counting([2, 3], &device())?.get([1, 2])?.item::<f32>()?, 5.0);
    Ok(())
}

#[test]
fn a_stepped_slice_sends_its_gradient_to_the_elements_it_took() -> Result<()> {
    let grads = gradients(&[&counting(5, &device())?], |x| x[0].slice(s![1..4;3])?.mul(7))?;
    assert_values(&grads[0], [0, 7, 0, 0, 0]);
    Ok(())
}

#[test]
fn a_view_sorts_as_it_reads() -> Result<()> {
    assert_values(&Tensor::new([[5, 1, 4], [2, 6, 0]], &device())?.t()?.sort(1, false)?.0, [2, 5, 1, 6, 0, 4]);
    Ok(())
}

#[test]
fn a_flipped_tensor_stays_flipped_in_a_fused_chain() -> Result<()> {
    for count in [4, 1_000_000] {
        let want: Vec<_> = (0..count).rev().map(|value| f64::from(value * 3 + 1)).collect();
        assert_within(&counting(count, &device())?.flip(0)?.mul(3)?.add(1)?, &want, 0.0);
    }
    Ok(())
}

#[test]
fn both_sides_of_a_broadcast_sum_their_gradients() -> Result<()> {
    let device = device();
    let (a, b) = (counting([2, 1], &device)?.add(1)?, counting(3, &device)?.add(1)?);
    let grads = gradients(&[&a, &b], |x| x[0].mul(&x[1])?.add(&x[1]))?;
    assert_eq!((grads[0].dims(), grads[1].dims()), (a.dims(), b.dims()));
    assert_values(&grads[0], [6, 6]);
    assert_values(&grads[1], [5, 5, 5]);
    Ok(())
}

#[test]
fn fused_ops_keep_their_gradients() -> Result<()> {
    let x = Tensor::new([1.0f32, 2.0, 4.0], &device())?;
    let of_first = |op: fn(&Tensor) -> Result<Tensor>| gradients(&[&x], |x| op(&x[0])?.get(0));
    assert_values(&of_first(|x| x.rms_norm(3, None, 1e-5))?[0], [0.3599659, -0.0359965, -0.0719931]);
    assert_values(&of_first(|x| x.layer_norm(3, None, None, 1e-5))?[0], [0.2290823, -0.3436199, 0.1145376]);
    assert_values(&of_first(|x| x.softmax(0))?[0], [0.0402452, -0.0047973, -0.0354479]);
    Ok(())
}

#[test]
fn zero_times_infinity_in_a_gradient_is_zero() -> Result<()> {
    let device = device();
    assert_values(&gradients(&[&Tensor::new([0.0f32; 2], &device)?], |x| x[0].norm())?[0], [0, 0]);
    assert_values(&gradients(&[&Tensor::new([3.0f32; 3], &device)?], |x| x[0].std(0))?[0], [0, 0, 0]);
    let base = Tensor::new([0.0f32, 3.0], &device)?;
    assert_values(&gradients(&[&Tensor::new([2.0f32; 2], &device)?], |e| base.pow(&e[0]))?[0], [0.0, 9.88751]);
    Ok(())
}

#[test]
fn a_singular_determinant_has_its_cofactors_as_gradient() -> Result<()> {
    let grads = gradients(&[&Tensor::new([[1.0f32, 2.0], [3.0, 6.0]], &device())?], |x| x[0].det())?;
    assert_values(&grads[0], [6, -3, -2, 1]);
    Ok(())
}

#[test]
fn a_deep_graph_is_walked_and_dropped_on_a_small_stack() -> Result<()> {
    let deepen = |x: &Tensor| (0..200_000).try_fold(x.clone(), |y, _| y.add(1));
    let run = move || {
        let x = counting(1, &device())?;
        assert_values(&gradients(&[&x], |x| deepen(&x[0]))?[0], [1]);
        deepen(&x.requires_grad()?).map(drop)
    };
    thread::Builder::new().stack_size(2 << 20).spawn(run)?.join().unwrap()
}

#[test]
fn a_shared_subgraph_is_walked_once() -> Result<()> {
    let halve_doubles = |x: &[Tensor]| (0..200).try_fold(x[0].clone(), |y, _| y.add(&y)?.div(2));
    assert_values(&gradients(&[&counting(1, &device())?], halve_doubles)?[0], [1]);
    Ok(())
}

#[test]
fn forward_passes_without_backward_leave_nothing_behind() -> Result<()> {
    let device = device();
    let weight = counting([4, 4], &device)?.requires_grad()?;
    let live_after = |passes: usize| {
        (0..passes).try_for_each(|_| weight.matmul(&weight)?.tanh()?.sum(..).map(drop))?;
        Result::<_>::Ok(device.counters().live_bytes)
    };
    assert_eq!(live_after(10)?, live_after(990)?);
    Ok(())
}

#[test]
fn an_empty_product_is_zeros_but_still_checks_its_shapes() -> Result<()> {
    let device = device();
    let product = counting([2, 0], &device)?.matmul(&counting([0, 3], &device)?)?;
    assert_eq!(product.dims(), [2, 3]);
    assert_values(&product, [0; 6]);
    assert_eq!(counting([0, 2], &device)?.matmul(&counting([3, 4], &device)?).unwrap_err().kind(), ErrorKind::Shape);
    Ok(())
}

#[test]
fn an_empty_reduction_gives_its_identity_if_it_has_one() -> Result<()> {
    let empty = counting([3, 0], &device())?;
    assert_values(&empty.sum(1)?, [0; 3]);
    assert_values(&empty.prod(1)?, [1; 3]);
    assert_values(&empty.mean(1)?, [NAN; 3]);
    assert!(empty.amax(1).is_err());
    Ok(())
}

#[test]
fn nan_passes_through_bounds_and_wins_every_extreme() -> Result<()> {
    let device = device();
    let x = Tensor::new([-3.0, NAN, 9.0], &device)?;
    assert_values(&x.relu()?, [0.0, NAN, 9.0]);
    assert_values(&x.clamp(-1..=1)?, [-1.0, NAN, 1.0]);
    let x = Tensor::new([2.0, NAN, 8.0, NAN], &device)?;
    assert_values(&x.max()?, [NAN]);
    assert_eq!((x.argmax(0)?.item::<i64>()?, x.argmin(0)?.item::<i64>()?), (1, 1));
    Ok(())
}

#[test]
fn a_query_that_sees_no_key_gives_zeros() -> Result<()> {
    let device = device();
    let (x, mask) = (counting([1, 2, 2], &device)?, Tensor::new([[false, false], [false, true]], &device)?);
    assert_values(&x.scaled_dot_product_attention(&x, &x, AttentionOptions::new().with_mask(&mask))?, [0, 0, 2, 3]);
    Ok(())
}

#[test]
fn softmax_takes_very_negative_rows() -> Result<()> {
    let x = Tensor::new([[-INF, -INF], [-INF, 0.0], [-3e4, -3e4]], &device())?;
    assert_values(&x.softmax(1)?, [NAN, NAN, 0.0, 1.0, 0.5, 0.5]);
    Ok(())
}

#[test]
fn tanh_does_not_overflow() -> Result<()> {
    let device = device();
    assert_values(&Tensor::new([44.0f32, 95.0, -95.0], &device)?.tanh()?, [1, 1, -1]);
    assert_values(&Tensor::new([-20.0f32, 20.0], &device)?.gelu_tanh()?, [0, 20]);
    Ok(())
}

#[test]
fn halves_accumulate_in_f32() -> Result<()> {
    let device = device();
    let ones = |count: usize, dtype| Tensor::ones(count, dtype, &device)?.contiguous();
    assert_values(&ones(3000, DType::F16)?.sum(0)?, [3000]);
    assert_values(&ones(1000, DType::BF16)?.sum(0)?, [1000]);
    assert_values(&ones(80_000, DType::F16)?.mean(0)?, [1]);
    Ok(())
}

#[test]
fn a_long_strided_sum_does_not_stall_at_two_to_the_24() -> Result<()> {
    assert_values(&Tensor::new([[1.0f32; 2]], &device())?.expand([20_000_000, 2])?.mean(0)?, [1, 1]);
    Ok(())
}

#[test]
fn a_large_mean_does_not_cancel_the_variance() -> Result<()> {
    let x = counting(1 << 20, &device())?.remainder(4)?.add(1e6)?;
    assert_values(&x.var_with_correction(0, 0)?, [1.25]);
    Ok(())
}

#[test]
fn degenerate_matrices_factorise() -> Result<()> {
    let device = device();
    let (q, r) = Tensor::new([[0.0f32, 3.0], [0.0, 4.0]], &device)?.qr()?;
    assert_values(&q.matmul(&r)?, [0, 3, 0, 4]);
    assert_values(&Tensor::zeros([2, 3], DType::F32, &device)?.svdvals()?, [0, 0]);
    Ok(())
}

#[test]
fn a_grouped_strided_convolution_has_the_right_gradients() -> Result<()> {
    let device = device();
    let (x, weight) = (counting([1, 2, 1, 6], &device)?, counting([2, 1, 1, 2], &device)?.add(1)?);
    let options = ConvOptions::new().with_stride(2).with_padding([0, 1]).with_dilation([1, 2]).with_groups(2);
    let grads = gradients(&[&x, &weight], |x| x[0].conv2d(&x[1], None, options))?;
    assert_values(&grads[0], [0, 3, 0, 3, 0, 2, 0, 7, 0, 7, 0, 4]);
    assert_values(&grads[1], [4, 9, 16, 27]);
    Ok(())
}

#[test]
fn a_transposed_convolution_keeps_stride_and_dilation_apart() -> Result<()> {
    let device = device();
    let x = counting([1, 1, 1, 3], &device)?;
    let options = ConvOptions::new().with_stride(2);
    let grads = gradients(&[&x, &x.add(1)?], |x| x[0].conv_transpose2d(&x[1], None, options)?.pow(2))?;
    assert_values(&grads[0], [6, 40, 62]);
    assert_values(&grads[1], [22, 20, 34]);
    Ok(())
}

#[test]
fn pooling_ignores_the_padding_at_an_edge() -> Result<()> {
    let x = Tensor::new([[-1.0f32, -2.0, -3.0]], &device())?;
    let window = || PoolOptions::new(2).with_stride(2).with_padding(1);
    assert_values(&x.max_pool1d(window().with_ceil_mode(true))?, [-1, -2]);
    assert_values(&x.avg_pool1d(window().with_count_include_pad(false))?, [-1.0, -2.5]);
    Ok(())
}

#[test]
fn overlapping_max_pools_add_their_gradients() -> Result<()> {
    let x = Tensor::new([[1.0f32, 9.0, 2.0, 3.0, 3.0]], &device())?;
    let grads = gradients(&[&x], |x| x[0].max_pool1d(PoolOptions::new(3).with_stride(2).with_padding(1)))?;
    assert_values(&grads[0], [0, 2, 0, 1, 0]);
    Ok(())
}

#[test]
fn running_statistics_are_unbiased_and_untracked() -> Result<()> {
    let device = device();
    let (mut mean, mut variance) = (Tensor::new([0.0f32], &device)?, Tensor::new([1.0f32], &device)?);
    let x = Tensor::new([[1.0f32], [5.0]], &device)?.requires_grad()?;
    x.batch_norm_train(Some((&mut mean, &mut variance)), None, None, 0.1, 1e-5)?;
    assert_values(&mean, [0.3]);
    assert_values(&variance, [1.7]);
    assert!(!mean.is_tracked() && !variance.is_tracked());
    Ok(())
}

#[test]
fn a_mean_loss_divides_by_the_batch_size_once() -> Result<()> {
    let (device, mut rng) = (device(), Rng::new(1));
    let mut random = |rows: usize| rng.normal([rows, 3], DType::F32, &device);
    let (sample, weights) = (random(1)?, [&random(3)?, &random(3)?, &random(3)?]);
    let for_copies = |copies: usize| {
        let batch = sample.repeat([copies, 1])?;
        gradients(&weights, |weights| {
            weights.iter().try_fold(batch, |x, w| x.linear(w, None)?.tanh())?.square()?.mean(..)
        })
    };
    for (one, eight) in for_copies(1)?.iter().zip(&for_copies(8)?) {
        assert_within(eight, &values(one)?, 1e-6);
    }
    Ok(())
}

#[test]
fn constants_reach_a_fused_kernel_exactly() -> Result<()> {
    let ones = Tensor::from_vec(vec![1.0f32; 1 << 14], 1 << 14, &device())?;
    assert_eq!(ones.mul(1.0)?.mul(1.0 / 7.0)?.to_vec::<f32>()?[5].to_bits(), 0x3e12_4925);
    assert_eq!(ones.lt(0.0)?.where_cond(1.0, -INF)?.to_vec::<f32>()?[5], -INF);
    Ok(())
}

#[test]
fn a_launch_may_have_more_than_65535_blocks() -> Result<()> {
    let twos = Tensor::ones(65535 * 256 + 1, DType::F32, &device())?.contiguous()?.add(1)?;
    twos.evaluate()?;
    assert_eq!(twos.cast(DType::I32)?.sum(0)?.item::<i64>()?, 33_553_922);
    Ok(())
}

#[test]
fn the_gradient_of_enlarging_is_an_accurate_sum_for_any_factor_and_dtype() -> Result<()> {
    let pixel = Tensor::ones([1, 1, 1, 1], DType::F32, &device())?;
    let enlarged = |x: &Tensor, side: usize| x.upsample_nearest2d([side, side]);
    let many = gradients(&[&pixel], |x| enlarged(&x[0], 300)?.mul(0.1)?.sum(..))?;
    assert_within(&many[0].div(9000)?, &[1.0], 1e-5);
    let complex = gradients(&[&pixel.cast(DType::C64)?], |x| enlarged(&x[0], 2)?.real()?.sum(..))?;
    assert_eq!(complex[0].view_as_real()?.to_vec::<f32>()?, [4.0, 0.0]);
    Ok(())
}

#[test]
fn the_gradient_of_cumprod_survives_products_that_the_seed_takes_out_of_range() -> Result<()> {
    for (first, seed) in [(1e-30f32, 1e-20), (1e30, 1e10)] {
        let x = Tensor::new([first, 1.0], &device())?;
        let gradient = gradients(&[&x], |x| x[0].cumprod(0)?.get(0)?.mul(seed))?;
        assert_within(&gradient[0].div(seed)?, &[1.0, 0.0], 1e-5);
    }
    Ok(())
}

#[test]
fn flipping_a_picture_keeps_the_order_of_its_channels() -> Result<()> {
    for (dtype, channels) in
        [DType::U8, DType::F32].into_iter().flat_map(|dtype| (2..6).map(move |count| (dtype, count)))
    {
        let picture = counting([3, 7, channels], &device())?.cast(dtype)?;
        let source = |at: usize| ((2 - at / channels / 7) * 7 + 6 - at / channels % 7) * channels + at % channels;
        let turned = Vec::from_iter((0..21 * channels).map(|at| source(at) as f64));
        assert_eq!(values(&picture.flip([0, 1])?)?, turned);
        assert_eq!(values(&picture.flip(1)?.flip(0)?)?, turned);
    }
    Ok(())
}
