//! Complex tensors as tensors: their dtypes, views, writes and text, and the ops that refuse them.

use tensor_core::DType::{C64, C128, F16, F32, F64, I64};
use tensor_core::autograd::checkpoint;
use tensor_core::{ConvOptions, ErrorKind, Result, Rng, Tensor, Tolerance, autocast, idx, no_grad, s};

use crate::device;
use crate::expect::{assert_values, assert_within, counting, elements};

/// `0 + 1i`, `2 + 3i` and so on.
fn numbers(dims: &[usize]) -> Result<Tensor> {
    counting([dims, &[2]].concat(), &device())?.view_as_complex()
}

#[test]
fn promotion_and_casts_follow_pytorch() -> Result<()> {
    assert_eq!([C64.promote(F64)?, F16.promote(C64)?, I64.promote(C128)?], [C128, C64, C128]);
    let z = numbers(&[2])?;
    assert_eq!((z.mul(2.5)?.dtype(), z.add(z.real()?.cast(I64)?)?.dtype(), "c64".parse()?), (C64, C64, C64));
    assert_values(&z.real()?.cast(C64)?.view_as_real()?, [0, 0, 2, 0]);
    assert_eq!(z.sub(z.get(0)?)?.cast(tensor_core::DType::Bool)?.to_vec::<bool>()?, [false, true]);
    assert_eq!(autocast(F16, || z.matmul(&z))?.dtype(), C64);
    assert_eq!(
        Tensor::from_bytes(&z.flip(0)?.to_bytes()?, 2, C64, &device())?.view_as_real()?.to_vec::<f32>()?,
        [2.0, 3.0, 0.0, 1.0]
    );
    let text = numbers(&[2, 2])?.conj()?.to_device(&tensor_cpu::device())?.to_string();
    assert_eq!(text, "tensor([[0.-1.j, 2.-3.j],\n        [4.-5.j, 6.-7.j]], dtype=c64)");
    Ok(())
}

#[test]
fn an_op_that_only_moves_or_adds_elements_treats_both_parts_alike() -> Result<()> {
    let ops: [fn(&Tensor) -> Result<Tensor>; 16] = [
        |x| x.scatter_reduce(0, &Tensor::new([[1, 1]], x.device())?.t()?, x, tensor_core::ScatterReduce::Mean, false),
        |x| x.t()?.reshape(-1),
        |x| x.slice(s![1.., ..;2])?.expand([2, -1, -1]),
        |x| Tensor::cat(&[x.t()?, x.t()?.flip(0)?], -1),
        |x| Tensor::stack(&[x, &x.roll(1, -1)?], -1),
        |x| x.pad([1, -1, 0, 2], 0)?.triu(1),
        |x| x.unfold(1, 2, 1)?.diagonal(0, 0, 1)?.diag_embed(1, 0, 1),
        |x| x.index(idx![Tensor::new([2, 2, -3], x.device())?, 1..]),
        |x| x.masked_select(&counting([4], x.device())?.gt(1)?),
        |x| x.index_add(0, &Tensor::new([1, 1, 0], x.device())?, x)?.index_fill(1, &Tensor::new([3], x.device())?, 0),
        |x| x.sum(0)?.add(x.mean(..)?)?.cumsum(-1),
        |x| x.tile([2, 1])?.rot90(1, [0, 1])?.diff(1, 0),
        |x| x.narrow(0, 0, 0)?.sum(0)?.add(x.trace()?),
        |x| {
            let mut y = x.copy()?;
            y.slice_mut(s![1])?.sub_(x.get(2)?)?;
            y.set([0, 0], 0).and(y.neg_()).map(|()| y)
        },
        |x| checkpoint(|inputs| inputs[0].mul(3)?.select(1, 2), &[x]),
        |x| x.unsqueeze(0)?.unfold2d(2)?.fold2d([3, 4], 2),
    ];
    let (z, floats) = (numbers(&[3, 4])?.requires_grad()?, counting([3, 4, 2], &device())?.requires_grad()?);
    for (position, op) in ops.iter().enumerate() {
        let got = op(&z).map_err(|error| error.context(position))?.view_as_real()?;
        let want = Tensor::stack(&[op(&floats.select(2, 0)?)?, op(&floats.select(2, 1)?)?], -1)?;
        assert_eq!((got.dims(), elements(&got)), (want.dims(), elements(&want)), "{position}");
        let [got, want] = [got, want].map(|parts| parts.square().and_then(|squares| squares.sum(..)?.backward()));
        assert_within(&got?[&z].view_as_real()?, &elements(&want?[&floats]), 1e-2);
    }
    Ok(())
}

#[test]
fn an_op_without_a_meaning_for_them_says_so() -> Result<()> {
    let ops: [fn(&Tensor) -> Result<Tensor>; 17] = [
        |z| z.cast(F32),
        |z| z.lt(z),
        |z| z.maximum(1),
        |z| z.clamp_min(0),
        |z| z.floor(),
        |z| z.relu(),
        |z| z.amax(0),
        |z| z.argmax(0),
        |z| z.argsort(0, false),
        |z| z.softmax(0),
        |z| z.logsumexp(0),
        |z| z.cumprod(0),
        |z| z.rfft(0),
        |z| z.inv(),
        |z| z.reshape([1, 1, -1]).and_then(|z| z.conv1d(&z, None, ConvOptions::new())),
        |z| Rng::new(0).uniform_like(z),
        |z| z.real()?.copy().and_then(|mut real| real.slice_assign(s![0], z.get(0)?).map(|()| real)),
    ];
    for side in [2, 100] {
        for (position, op) in ops.iter().enumerate() {
            let error = op(&numbers(&[side, side])?).map(|_| position).unwrap_err();
            assert!(error.kind() == ErrorKind::DType && error.to_string().contains("c64"), "{error}");
        }
    }
    assert!(numbers(&[1])?.to_vec::<f32>().unwrap_err().to_string().contains("view_as_real"));
    Ok(())
}

#[test]
fn a_leaf_stays_one_when_it_is_updated_without_history() -> Result<()> {
    let start = numbers(&[3])?;
    let mut z = start.requires_grad()?;
    for _ in 0..2 {
        let gradient = z.sub(1)?.abs()?.square()?.sum(..)?.backward()?[&z].clone();
        no_grad(|| z.sub_(gradient.mul(0.25)?))?;
    }
    assert!(z.allclose(start.sub(1)?.div(4)?.add(1)?, Tolerance::default())?);
    Ok(())
}

#[test]
fn large_and_small_numbers_neither_overflow_nor_vanish() -> Result<()> {
    for scale in [1e30, 1e-30] {
        let z = Tensor::new([3f32, 4.0], &device())?.mul(scale)?.view_as_complex()?;
        assert_within(&z.abs()?.div(scale)?, &[5.0], 1e-5);
        assert_within(&z.div(z.conj()?)?.view_as_real()?, &[-0.28, 0.96], 1e-6);
        assert_within(&z.sqrt()?.view_as_real()?.div(f64::sqrt(scale))?, &[2.0, 1.0], 1e-5);
    }
    Ok(())
}

#[test]
fn whole_powers_are_exact_and_functions_keep_small_parts() -> Result<()> {
    let parts = |z: [f32; 2], op: fn(&Tensor) -> Result<Tensor>| {
        op(&Tensor::new(z, &device())?.view_as_complex()?)?.view_as_real()
    };
    assert_values(&parts([-3.0, 0.0], |z| z.pow(5))?, [-243, 0]);
    assert_values(&parts([1.0, 1.0], |z| z.pow(-2))?, [0.0, -0.5]);
    assert_eq!(elements(&parts([500.0, 0.0], Tensor::exp)?), [f64::INFINITY, 0.0]);
    assert_within(&parts([1.0, 1e-4], Tensor::log)?.get(0)?, &[5e-9], 1e-14);
    Ok(())
}
