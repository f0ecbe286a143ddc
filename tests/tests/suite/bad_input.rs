//! Each kind of bad input is an error that names the op, its operands and the caller's line, and changes nothing.

use tensor_core::ErrorKind::{self, Arithmetic, Index, OutOfMemory, Shape};
use tensor_core::{DType, Result, Rng, Tensor, s};

use crate::device;
use crate::expect::{counting, elements};

#[track_caller]
fn assert_blames(outcome: Result<()>, kind: ErrorKind, op: &str, mentions: &str, line: u32) {
    let error = outcome.expect_err(op);
    let message = error.to_string();
    assert_eq!(error.kind(), kind, "{message}");
    assert!(message.starts_with(&format!("{op}: ")) && message.contains(mentions), "{message}");
    assert!(message.ends_with(&format!("{}:{line}", file!())), "{message}");
}

/// A GPU finds a bad value only when it is next waited for.
macro_rules! refuses {
    ($device:ident, $call:expr, $kind:expr, $op:literal, $mentions:literal) => {
        assert_blames($call.and_then(|_| $device.synchronize()), $kind, $op, $mentions, line!())
    };
}

#[test]
#[rustfmt::skip]
fn wrong_shapes_dimensions_dtypes_and_devices() -> Result<()> {
    let device = device();
    let (x, elsewhere) = (counting([2, 3], &device)?, counting([2, 3], &tensor_cpu::Builder::new().build()?)?);
    let (integers, unsigned) = (x.cast(DType::I32)?, x.cast(DType::U64)?);
    refuses!(device, x.add(x.t()?), Shape, "add", "f32[2, 3] and f32[3, 2]");
    refuses!(device, x.matmul(&x), Shape, "matmul", "f32[2, 3] and f32[2, 3]");
    refuses!(device, x.reshape([4, -1]), Shape, "reshape", "f32[2, 3]");
    refuses!(device, Tensor::cat(&[&x, &x.t()?], 0), Shape, "cat", "f32[3, 2]");
    refuses!(device, Tensor::from_vec(vec![1u8; 5], [2, 3], &device), Shape, "from_vec", "5");
    refuses!(device, x.item::<f32>(), Shape, "item", "f32[2, 3]");
    refuses!(device, x.sum(2), Shape, "sum", "f32[2, 3]");
    refuses!(device, x.softmax(i64::MIN), Shape, "softmax", "f32[2, 3]");
    refuses!(device, x.permute([0, 0]), Shape, "permute", "f32[2, 3]");
    refuses!(device, x.to_vec::<i32>(), ErrorKind::DType, "to_vec", "f32[2, 3]");
    refuses!(device, x.bitwise_and(&x), ErrorKind::DType, "bitwise_and", "f32[2, 3]");
    refuses!(device, x.gather(0, &x), ErrorKind::DType, "gather", "f32[2, 3]");
    refuses!(device, integers.add(&unsigned), ErrorKind::DType, "add", "i32[2, 3] and u64[2, 3]");
    refuses!(device, x.mul(&elsewhere), ErrorKind::Device, "mul", "cpu");
    refuses!(device, x.matmul(&elsewhere.t()?), ErrorKind::Device, "matmul", "cpu");
    refuses!(device, x.dropout(1.5, &mut Rng::new(0)), ErrorKind::InvalidArgument, "dropout", "1.5");
    let row = x.get(0)?;
    refuses!(device, x.batch_norm(&row, &row, None, None, -0.5), ErrorKind::InvalidArgument, "batch_norm", "-0.5");
    refuses!(device, x.batch_norm_train(None, None, None, 0.1, 0.0), ErrorKind::InvalidArgument, "batch_norm_train", "`eps`");
    Ok(())
}

#[test]
#[rustfmt::skip]
fn values_that_have_no_answer() -> Result<()> {
    let device = device();
    let (x, index) = (counting([2, 3], &device)?, Tensor::new([0, 3], &device)?);
    let (large, singular) = (counting([10_000], &device)?.cast(DType::I64)?, Tensor::new([[1f32, 2.0], [2.0, 4.0]], &device)?);
    refuses!(device, x.get([0, 3]), Index, "get", "f32[2, 3]");
    refuses!(device, x.slice(s![-3]), Index, "slice", "f32[2, 3]");
    refuses!(device, x.index_select(1, &index), Index, "index_select", "range");
    refuses!(device, x.embedding(&index), Index, "embedding", "range");
    refuses!(device, index.floor_divide(&index), Arithmetic, "floor_divide", "zero");
    refuses!(device, large.remainder(large.sub(9_999)?), Arithmetic, "remainder", "zero");
    refuses!(device, singular.inv(), Arithmetic, "inv", "singular");
    refuses!(device, singular.neg()?.cholesky(), Arithmetic, "cholesky", "positive definite");
    assert_eq!(elements(&x.sum(..)?), [15.0], "the device goes on working");
    Ok(())
}

#[test]
#[rustfmt::skip]
fn sizes_that_overflow_or_cannot_be_allocated() -> Result<()> {
    let (device, huge) = (device(), 1usize << 40);
    let x = counting([1], &device)?;
    let vast = x.expand([huge, 1 << 15])?;
    refuses!(device, Tensor::zeros([huge, huge], DType::F32, &device), OutOfMemory, "zeros", "");
    refuses!(device, x.expand([huge, huge]), OutOfMemory, "expand", "f32[1]");
    refuses!(device, x.repeat([huge, huge]), OutOfMemory, "repeat", "f32[1]");
    refuses!(device, vast.contiguous(), OutOfMemory, "contiguous", "");
    refuses!(device, vast.to_vec::<f32>(), OutOfMemory, "to_vec", "");
    refuses!(device, vast.exp().and_then(|y| y.evaluate()), OutOfMemory, "exp", "");
    refuses!(device, Rng::new(0).permutation(huge << 15, &device), OutOfMemory, "permutation", "");
    Ok(())
}

#[test]
fn a_result_that_did_not_fit_can_be_computed_once_there_is_room() -> Result<()> {
    let device = tensor_cpu::Builder::new().with_memory_limit(5 << 19).build()?;
    let [x, ballast] = [(); 2].map(|()| Rng::new(0).uniform(1 << 18, DType::F32, &device).unwrap());
    let y = x.mul(2)?;
    assert_eq!(y.evaluate().unwrap_err().kind(), OutOfMemory);
    drop(ballast);
    assert!(y.as_slice::<f32>()?.iter().zip(x.as_slice::<f32>()?).all(|(y, x)| *y == 2.0 * x));
    Ok(())
}

#[test]
fn a_failed_write_leaves_its_tensor_as_it_was() -> Result<()> {
    // Only the CPU finds bad values before it writes.
    for (device, checks_values) in [(device(), false), (tensor_cpu::device(), true)] {
        let mut x = Tensor::new([[1, 2, 3], [4, 5, 6]], &device)?;
        let (pair, divisors) = (Tensor::new([0, 7], &device)?, Tensor::new([2, 2, 0], &device)?);
        let mut outcomes = vec![
            x.add_(&pair),
            x.add_(0.5),
            x.sqrt_(),
            x.mul_(x.broadcast_left([2])?),
            x.copy_from(&pair),
            x.set([2, 0], 9),
            x.slice_assign(s![0], &pair),
            x.addmm_(&x.clone(), &x.clone(), 0.0, 1.0),
            x.index_add_(0, &pair, &pair),
            x.resize([usize::MAX / 4, 8]),
        ];
        if checks_values {
            outcomes.extend([
                x.floor_divide_(&divisors),
                x.index_fill_(0, &pair, 9),
                x.index_add_(0, &pair, &x.clone()),
            ]);
        }
        assert_eq!(outcomes.iter().position(Result::is_ok), None);
        assert_eq!((x.dims(), x.to_vec::<i32>()?), (&[2, 3][..], vec![1, 2, 3, 4, 5, 6]));
    }
    Ok(())
}

#[test]
#[should_panic(expected = "f32[2] and f32[3], at tests/tests/suite/bad_input.rs")]
fn an_operator_panics_with_the_message_of_its_method() {
    let device = device();
    drop(counting([2], &device).unwrap() + counting([3], &device).unwrap());
}

#[test]
fn a_view_too_large_for_a_result_is_refused_before_it_is_read() -> Result<()> {
    let (device, rng) = (device(), &mut tensor_core::Rng::new(0));
    let half = Tensor::new(0.5f32, &device)?.expand([1usize << 40])?;
    let class = Tensor::new(1i32, &device)?.expand([1usize << 40])?;
    for result in [rng.bernoulli(&half), rng.multinomial(&half, 1, true), half.dropout(0.5, rng), class.one_hot(None)] {
        assert_eq!(result.unwrap_err().kind(), ErrorKind::OutOfMemory);
    }
    Ok(())
}

#[test]
fn on_the_cpu_a_pooling_window_far_larger_than_its_input_takes_no_memory() -> tensor_core::Result<()> {
    let picture = Tensor::new([[[1.0f32, 2.0, 6.0]]], &tensor_cpu::device())?;
    let window = tensor_core::PoolOptions::new([1, i32::MAX]).with_padding([0, i32::MAX / 2]).with_stride(1);
    assert_eq!(picture.max_pool2d(window)?.to_vec::<f32>()?, [6.0; 3]);
    assert_eq!(picture.avg_pool2d(window.with_count_include_pad(false))?.to_vec::<f32>()?, [3.0; 3]);
    Ok(())
}
