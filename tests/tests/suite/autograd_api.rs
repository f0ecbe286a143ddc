//! The ways to ask for gradients, and to take part in a backward pass.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use tensor_core::autograd::{self, Backward, BackwardContext, CustomOp, checkpoint, gradcheck};
use tensor_core::{DType, Device, ErrorKind, Result, Rng, Tensor, no_grad};

use crate::device;
use crate::expect::{assert_within, elements};

fn leaf(device: &Device, data: [f32; 2]) -> Tensor {
    Tensor::new(data, device).unwrap().requires_grad().unwrap()
}

#[test]
fn detach_and_no_grad_cut_the_graph() -> Result<()> {
    let x = leaf(&device(), [2.0, 3.0]);
    let constant = no_grad(|| x.square())?;
    assert!(!constant.is_tracked() && !x.detach().is_tracked() && x.square()?.is_tracked());
    assert_within(&x.mul(constant)?.mul(x.detach())?.sum(..)?.backward()?[&x], &[8.0, 27.0], 1e-5);
    assert_eq!(x.detach().sum(..)?.backward().unwrap_err().kind(), ErrorKind::Autograd);
    Ok(())
}

#[test]
fn a_result_that_starts_as_a_copy_of_the_input_is_a_constant_inside_no_grad() -> Result<()> {
    let device = device();
    let (x, first) = (leaf(&device, [2.0, 3.0]), Tensor::new([0], &device)?);
    let filled = no_grad(|| x.index_fill(0, &first, 9))?;
    assert_eq!(elements(&x.dot(&filled)?.backward()?[&x]), [9.0, 3.0]);
    let unchanged = no_grad(|| [x.cast(DType::F32), x.contiguous(), x.to_device(&device), x.pad((), 0), x.slice([])]);
    assert!(unchanged.into_iter().all(|result| !result.unwrap().is_tracked()));
    Ok(())
}

#[test]
fn the_leaves_of_one_parameter_have_one_gradient() -> Result<()> {
    let old = leaf(&device(), [2.0, 3.0]);
    let new = tensor_core::internal::leaf_with_id(&old.mul(2)?, old.id());
    let mut seen = Vec::new();
    let note = |_, gradient: &Tensor| {
        seen.push(elements(gradient));
        Ok(())
    };
    Backward::new(&old.dot(&new)?).with_hook(note).run()?;
    assert_eq!(seen, [[6.0, 9.0]]);
    assert_eq!(elements(&checkpoint(|x| x[0].dot(&x[1]), &[&old, &new])?.backward()?[&old]), [6.0, 9.0]);
    Ok(())
}

#[test]
fn the_store_is_a_map_whose_sums_add_up() -> Result<()> {
    let device = device();
    let [x, y, unused] = [[1.0, 2.0], [3.0, 4.0], [0.0; 2]].map(|data| leaf(&device, data));
    let mut gradients = x.square()?.sum(..)?.backward()?;
    gradients.accumulate(&x.dot(&y)?.backward()?)?;
    assert_eq!([elements(&gradients[&x]), elements(&gradients[y.id()])], [[5.0, 8.0], [1.0, 2.0]]);
    assert!(gradients.get(&unused).is_none() && gradients.insert(&unused, y.detach()).is_none());
    assert!(gradients.remove(&x).is_some());
    assert_eq!(gradients.iter().map(|(id, _)| id).collect::<Vec<_>>(), [y.id(), unused.id()]);
    Ok(())
}

#[test]
fn grad_takes_a_seed_and_any_tensors_of_the_graph() -> Result<()> {
    let device = device();
    let x = leaf(&device, [1.0, 2.0]);
    let (middle, seed) = (x.mul(3)?, Tensor::new([1f32, -2.0], &device)?);
    let gradients = Backward::new(&middle.square()?).with_seed(&seed).grad(&[&middle, &x])?;
    assert_eq!([elements(&gradients[0]), elements(&gradients[1])], [[6.0, -24.0], [18.0, -72.0]]);
    assert!(x.square()?.backward().is_err(), "two elements need a seed");
    assert!(Backward::new(&x.square()?).with_seed(&seed.repeat([2])?).run().is_err());
    Ok(())
}

#[test]
fn grad_refuses_an_input_that_the_output_did_not_come_from() -> Result<()> {
    let x = leaf(&device(), [1.0, 2.0]);
    let (output, later) = (x.square()?.sum(..)?, x.narrow(0, 0, 1)?);
    let message = autograd::grad(&output, &[&x, &later]).unwrap_err().to_string();
    assert!(message.contains("not computed from input 1"), "{message}");

    let gradients = Backward::new(&output).with_allow_unused(true).grad(&[&x, &later])?;
    assert_eq!((elements(&gradients[0]), elements(&gradients[1])), (vec![2.0, 4.0], vec![0.0]));
    let message = autograd::grad(&gradients[0].sum(..)?, &[&x]).unwrap_err().to_string();
    assert!(message.contains("with_create_graph"), "{message}");

    assert_eq!(elements(&autograd::grad(&x.floor()?.sum(..)?, &[&x])?[0]), [0.0, 0.0], "a flat function is no mistake");
    Ok(())
}

#[test]
fn a_second_pass_needs_the_graph_kept() -> Result<()> {
    let x = leaf(&device(), [1.0, 2.0]);
    let loss = x.square()?.sum(..)?;
    assert_within(&Backward::new(&loss).with_retain_graph(true).run()?[&x], &[2.0, 4.0], 1e-5);
    assert_within(&loss.backward()?[&x], &[2.0, 4.0], 1e-5);
    assert_eq!(loss.backward().unwrap_err().kind(), ErrorKind::Autograd);
    Ok(())
}

#[test]
fn derivatives_of_any_order() -> Result<()> {
    let x = leaf(&device(), [1.0, 2.0]);
    let mut y = x.pow(4)?;
    for expected in [[4.0, 32.0], [12.0, 48.0], [24.0, 48.0], [24.0, 24.0]] {
        y = Backward::new(&y.sum(..)?).with_create_graph(true).grad(&[&x])?.remove(0);
        assert_within(&y, &expected, 1e-5);
    }
    Ok(())
}

/// A square whose gradient is this many times its input.
struct Square(f64);

impl CustomOp for Square {
    fn forward(&self, inputs: &[Tensor]) -> Result<Tensor> {
        inputs[0].square()
    }

    fn backward(&self, context: &BackwardContext) -> Result<Vec<Option<Tensor>>> {
        Ok(vec![Some(context.grad().mul(&context.inputs()[0])?.mul(self.0)?)])
    }
}

#[test]
fn a_custom_op_uses_its_own_gradient_and_gradcheck_finds_a_wrong_one() -> Result<()> {
    let x = leaf(&device(), [1.0, 2.0]);
    let slope =
        Backward::new(&autograd::apply(Square(5.0), &[&x])?.sum(..)?).with_create_graph(true).grad(&[&x])?.remove(0);
    assert_within(&slope, &[5.0, 10.0], 1e-5);
    assert_within(&slope.sum(..)?.backward()?[&x], &[5.0, 5.0], 1e-5);
    assert!(autograd::apply(Square(2.0), &[&x, &x])?.sum(..)?.backward().is_err(), "one gradient for two inputs");

    let x = Tensor::new([1.0, 2.0], &tensor_cpu::device())?.requires_grad()?;
    gradcheck(|inputs| autograd::apply(Square(2.0), inputs), &[&x])?;
    assert!(gradcheck(|inputs| autograd::apply(Square(2.1), inputs), &[&x]).is_err());
    Ok(())
}

#[test]
fn a_checkpoint_trades_saved_activations_for_one_more_forward_pass() -> Result<()> {
    let (device, runs) = (device(), Arc::new(AtomicUsize::new(0)));
    let [x, weight] =
        [1, 2].map(|seed| Rng::new(seed).normal([16, 16], DType::F32, &device).unwrap().requires_grad().unwrap());
    let (captured, counter) = (weight.clone(), Arc::clone(&runs));
    let block = move |inputs: &[Tensor]| {
        counter.fetch_add(1, Relaxed);
        (0..6).try_fold(inputs[0].clone(), |x, _| x.matmul(&captured)?.mul(0.2)?.tanh())
    };
    let run = |forward: &dyn Fn() -> Result<Tensor>| -> Result<_> {
        let before = device.counters().live_bytes;
        let loss = forward()?.sum(..)?;
        let (held, gradients) = (device.counters().live_bytes - before, loss.backward()?);
        Ok((held, gradients[&x].clone(), gradients[&weight].clone()))
    };
    let (plain, thrifty) = (run(&|| block(std::slice::from_ref(&x)))?, run(&|| checkpoint(block.clone(), &[&x]))?);
    assert!(thrifty.0 * 4 < plain.0 && runs.load(Relaxed) == 3, "{} and {} bytes", thrifty.0, plain.0);
    assert_within(&thrifty.1, &elements(&plain.1), 1e-5);
    assert_within(&thrifty.2, &elements(&plain.2), 1e-5);
    Ok(())
}

#[test]
fn hooks_see_each_whole_gradient_once_and_last_layers_first() -> Result<()> {
    let device = device();
    let (early, late, mut seen) = (leaf(&device, [1.0, 2.0]), leaf(&device, [3.0, 4.0]), Vec::new());
    let hidden = early.mul(&early)?.with_hook(|grad| grad.mul(10));
    let note = |id, gradient: &Tensor| {
        seen.push((id, elements(gradient)));
        Ok(())
    };
    Backward::new(&hidden.mul(&late)?.add(&late)?.sum(..)?).with_hook(note).run()?;
    assert_eq!(seen, [(late.id(), vec![2.0, 5.0]), (early.id(), vec![60.0, 160.0])]);
    Ok(())
}

#[test]
fn the_history_names_the_op_its_line_and_its_inputs() -> Result<()> {
    let device = device();
    let (x, y) = (leaf(&device, [1.0, 2.0]), leaf(&device, [3.0, 4.0]));
    let (history, line) = (x.exp()?.mul(&y)?.history().unwrap(), line!());
    assert_eq!((history.op(), history.location().line(), history.dims()), ("mul", line, &[2][..]));
    let [first, second] = &history.inputs()[..] else { panic!("{:?}", history.inputs()) };
    assert_eq!((first.op(), first.inputs()[0].id(), second.id(), second.is_leaf()), ("exp", x.id(), y.id(), true));
    Ok(())
}
