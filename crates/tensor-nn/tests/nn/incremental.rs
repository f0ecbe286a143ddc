//! The incremental forward against the dense one.

use tensor_core::{DType, Result, Rng, Tensor};
use tensor_nn::incremental::IncrementalLinear;
use tensor_nn::*;

use crate::fixture::*;
use crate::heap;

#[test]
fn updates_equal_the_full_forward_and_allocate_nothing() -> Result<()> {
    for (dtype, tolerance) in [(DType::F32, 1e-5), (DType::F64, 1e-13), (DType::BF16, 1e-5)] {
        let (device, mut rng) = (separate_device(), Rng::new(0));
        let layer = Linear::new(500, 37, &mut Init::random(0, &device).with_dtype(dtype))?;
        let (incremental, mut input) = (IncrementalLinear::new(&layer)?, vec![1.0f32; 500]);
        let mut accumulator = incremental.partial_forward(&Tensor::from_slice(&input, 500, &device)?)?;

        let (allocations, on_the_heap) = (device.counters().allocations, heap::allocations());
        for _ in 0..100 {
            let changes = [1.0, -1.0, 0.5, -0.25].map(|change| (rng.next_u64() as usize % 500, change));
            changes.iter().for_each(|&(index, change)| input[index] += change);
            incremental.forward_diff(&mut accumulator, &changes)?;
        }
        assert_eq!(device.counters().allocations, allocations);
        assert!(on_the_heap > 0 && (dtype == DType::F64 || heap::allocations() == on_the_heap));

        layer.cast_to(DType::F64)?;
        let dense = layer.forward(&Tensor::from_vec(input, 500, &device)?.cast(DType::F64)?)?;
        assert_close(accumulator.output(), &values(&dense), tolerance);
    }
    Ok(())
}

#[test]
fn a_clone_and_a_refused_update_leave_the_accumulator_as_it_was() -> Result<()> {
    let layer = Linear::new(4, 2, &mut init())?;
    let incremental = IncrementalLinear::new(&layer)?;
    let mut accumulator = incremental.partial_forward(&wave32(&[4], 0.0))?;
    let before = values(accumulator.output());
    incremental.forward_diff(&mut accumulator.clone(), &[(1, 1.0)])?;
    assert_refused(incremental.forward_diff(&mut accumulator, &[(0, 1.0), (4, 1.0)]), "index 4");
    assert_refused(IncrementalLinear::new(&layer)?.forward_diff(&mut accumulator, &[]), "other weights");
    assert_refused(incremental.partial_forward(&wave32(&[1, 4], 0.0)), "must be [4]");
    assert_eq!(values(accumulator.output()), before);
    Ok(())
}
