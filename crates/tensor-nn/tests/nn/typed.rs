//! What the typed wrappers check at run time. What they refuse to compile is in their documentation's tests.

use tensor_core::{Result, Tensor};
use tensor_nn::typed::{BATCH, Linear, Tensor1, Tensor2, Tensor3, Tensor4};
use tensor_nn::{Layer, Module};

use crate::fixture::*;

#[test]
fn converting_copies_nothing() -> Result<()> {
    let x = wave(&[5, 3], 0.0);
    let back = Tensor::from(Tensor2::<BATCH, 3>::try_from(x.clone())?);
    assert_eq!(back.as_slice::<f64>()?.as_ptr(), x.as_slice::<f64>()?.as_ptr());
    Ok(())
}

#[test]
fn a_typed_layer_is_the_untyped_one_at_every_rank() -> Result<()> {
    let layer = Linear::<3, 2>::new(&mut init64())?;
    assert_eq!(layer.state_dict().names().collect::<Vec<_>>(), ["weight", "bias"]);
    let expected = values(&layer.untyped().forward(&wave(&[3], 0.0))?);
    let vector: Tensor1<2> = layer.forward(&Tensor1::new(wave(&[3], 0.0))?)?;
    let volume: Tensor4<BATCH, 1, 1, 2> = layer.forward(&Tensor4::new(wave(&[1, 1, 1, 3], 0.0))?)?;
    assert_close(vector.tensor(), &expected, 1e-15);
    assert_close(volume.tensor(), &expected, 1e-15);
    assert_eq!(
        values(&vector.add(&vector)?.tensor().sum(..)?.backward()?[layer.untyped().bias().unwrap()]),
        [2.0, 2.0]
    );
    Ok(())
}

#[test]
fn run_time_sizes_are_checked_at_run_time() -> Result<()> {
    let batch = |size| Tensor3::<BATCH, 2, 3>::new(wave(&[size, 2, 3], 0.0));
    assert_eq!(batch(4)?.matmul(&batch(4)?.mt()?)?.tensor().dims(), [4, 2, 2]);
    assert_refused(batch(4)?.matmul(&batch(1)?.mt()?), "batch sizes differ");
    assert_refused(batch(4)?.mul(&batch(1)?), "batch sizes differ");
    assert_refused(batch(4)?.map(|x| x.narrow(0, 0, 1)), "expected shape [4, 2, 3]");
    assert_refused(Tensor2::<BATCH, 3>::new(wave(&[3, 2], 0.0)), "expected shape [BATCH, 3]");
    Ok(())
}
