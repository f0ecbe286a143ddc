//! Indexing with `idx![]`, against what Python gives, and the reductions that index.

use tensor_core::{DType, ErrorKind, Result, Rng, ScatterReduce, Tensor, idx};

use crate::device;
use crate::expect::{assert_values, counting, elements};

#[test]
fn ranges_integers_new_axes_tensors_and_masks_mix() -> Result<()> {
    let device = device();
    let (x, pair) = (counting([2, 3, 4], &device)?, Tensor::new([1, -1], &device)?);
    let mask = Tensor::new([true, false, true], &device)?;
    let cases: [(&[_], &[usize], &[i32]); 7] = [
        (&idx![1, &mask, ..;3], &[2, 2], &[12, 15, 20, 23]),
        (&idx![..., None, &pair], &[2, 3, 1, 2], &[1, 3, 5, 7, 9, 11, 13, 15, 17, 19, 21, 23]),
        // Tensors that are apart come first. An integer does not part them.
        (&idx![&pair, 1.., &pair], &[2, 2], &[17, 21, 19, 23]),
        (&idx![None, &pair, 0, &pair], &[1, 2], &[13, 15]),
        (&idx![.., &mask, &pair], &[2, 2], &[1, 11, 13, 23]),
        (&idx![x.select(2, 0)?.gt(15)?, -1], &[2], &[19, 23]),
        (&idx![0, ..=1, None, 2], &[2, 1], &[2, 6]),
    ];
    for (subscripts, dims, values) in cases {
        let read = x.index(subscripts)?;
        assert_eq!((read.dims(), &read.cast(DType::I32)?.to_vec::<i32>()?[..]), (dims, values));
        let mut written = x.permute([2, 0, 1])?.contiguous()?.permute([1, 2, 0])?;
        written.index_put_(subscripts, read.add(100)?)?;
        let want = (0..24).map(|value| f64::from(value + if values.contains(&value) { 100 } else { 0 }));
        assert_eq!(elements(&written), want.collect::<Vec<_>>());
    }
    assert_eq!(x.index(idx![0, Tensor::new(false, &device)?])?.dims(), [0, 3, 4]);
    Ok(())
}

#[test]
fn on_the_cpu_a_bad_index_is_named_and_changes_nothing() -> Result<()> {
    let cpu = tensor_cpu::device();
    let mut x = counting([2, 3], &cpu)?.requires_grad()?;
    // The sum of these would be a place in the tensor.
    let (rows, columns, id) = (Tensor::new([1, 0], &cpu)?, Tensor::new([0, 4], &cpu)?, x.id());
    for error in [x.index(idx![&rows, &columns]).unwrap_err(), x.index_put_(idx![&rows, &columns], 9).unwrap_err()] {
        assert!(
            error.kind() == ErrorKind::Index && error.to_string().contains("index 4 is out of range for size 3"),
            "{error}"
        );
    }
    assert_eq!((x.id(), elements(&x)), (id, vec![0.0, 1.0, 2.0, 3.0, 4.0, 5.0]));
    assert_eq!(x.index(idx![&x]).unwrap_err().kind(), ErrorKind::DType);
    Ok(())
}

#[test]
fn a_write_neither_copies_its_target_nor_waits() -> Result<()> {
    let device = device();
    let (mut x, at) = (Tensor::zeros([1000, 1000], DType::F32, &device)?, Tensor::new([5, 5, -1], &device)?);
    let before = device.counters();
    x.index_accumulate_(idx![&at, &at], 2)?;
    let after = device.counters();
    assert!(after.peak_bytes < before.peak_bytes + 10_000 && after.downloads == before.downloads);
    assert_values(&x.index(idx![&at, &at])?, [4, 4, 2]);
    Ok(())
}

#[test]
fn many_values_reduce_and_are_found_as_a_loop_would_have_it() -> Result<()> {
    let (device, mut rng) = (device(), Rng::new(0));
    let (values, places) = (rng.normal(5000, DType::F32, &device)?, rng.integers(0..70, 5000, DType::I64, &device)?);
    let mut want = vec![f64::NEG_INFINITY; 70];
    elements(&places)
        .into_iter()
        .zip(elements(&values))
        .for_each(|(place, value)| want[place as usize] = value.max(want[place as usize]));
    let start = Tensor::zeros(70, DType::F32, &device)?;
    assert_eq!(elements(&start.scatter_reduce(0, &places, &values, ScatterReduce::Max, false)?), want);

    if device.supports(DType::F64) {
        assert_values(&places.zeros_like()?.bincount(Some(&Tensor::ones(5000, DType::U8, &device)?), 0)?, [5000]);
    }

    let (sorted, _) = places.sort(0, false)?;
    let ends = sorted.searchsorted(&places.unique()?, true)?;
    assert!(
        ends.equal(&places.bincount(None, 0)?.cumsum(0)?)? && ends.equal(&places.unique_all(..)?.counts.cumsum(0)?)?
    );
    Ok(())
}
