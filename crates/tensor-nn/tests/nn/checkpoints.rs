//! The second run of a checkpointed function sees what the first saw, or is an error.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use tensor_core::autograd::{Backward, checkpoint};
use tensor_core::{DType, Result, Rng, Tensor, autocast};
use tensor_nn::optim::{Optimizer, Sgd};
use tensor_nn::*;

use crate::fixture::*;

fn network() -> Result<Arc<Sequential>> {
    let init = &mut init();
    let block = BlockConfig::new(AttentionConfig::new(8, 2).with_dropout(0.3), 8).with_dropout(0.2);
    let layers = Sequential::new()
        .with(Linear::new(8, 8, init)?)
        .with(BatchNorm1d::new(4, init)?)
        .with(Dropout::new(0.5, init)?)
        .with(TransformerBlock::new(block, init)?);
    Ok(Arc::new(layers))
}

fn through(model: &Arc<Sequential>, x: &Tensor, depth: usize) -> Result<Tensor> {
    let Some(depth) = depth.checked_sub(1) else { return model.forward(x) };
    let model = Arc::clone(model);
    checkpoint(move |inputs| through(&model, &inputs[0], depth), &[x])
}

type Change = fn(&Sequential) -> Result<()>;

/// The gradients and the final state, with the model changed before and after the forward pass.
fn outcome([before, after]: [Change; 2], precision: DType, depth: usize) -> Result<impl PartialEq + use<>> {
    let (model, x) = (network()?, wave32(&[3, 4, 8], 0.0).requires_grad()?);
    before(&model)?;
    let y = autocast(precision, || through(&model, &x, depth))?;
    after(&model)?;
    let gradients = y.mul(wave32(&[3, 4, 8], 1.0))?.sum(..)?.backward()?;
    let ids = model.parameters().iter().map(Param::id).chain([x.id()]).collect::<Vec<_>>();
    let gradients: Vec<_> = ids.into_iter().map(|id| gradients.get(id).map(values)).collect();
    Ok((gradients, contents(&model.training_state())))
}

#[test]
fn whatever_happens_to_the_model_before_the_backward_pass_the_gradients_are_the_plain_ones() -> Result<()> {
    let nothing: Change = |_| Ok(());
    let (eval, train): (Change, Change) =
        (|model| Ok(()).map(|()| model.eval()), |model| Ok(()).map(|()| model.train()));
    let freeze: Change = |model| Ok(()).map(|()| model.layers().take(2).for_each(|layer| layer.freeze()));
    let unfreeze: Change = |model| Ok(()).map(|()| model.unfreeze());
    let step: Change = |model| {
        let loss = model.forward(&wave32(&[2, 4, 8], 2.0))?.exp()?.sum(..)?;
        Sgd::new(model.parameters()).with_lr(0.1).step(&loss.backward()?)
    };
    let train_on: Change = |model| {
        model.train();
        model.forward(&wave32(&[2, 4, 8], 2.0)).map(drop)
    };
    let cast: Change = |model| model.cast_to(DType::F64);
    let cases = [
        [nothing, eval],
        [eval, train],
        [nothing, freeze],
        [freeze, unfreeze],
        [nothing, step],
        [eval, train_on],
        [nothing, cast],
    ];
    for (case, changes) in cases.into_iter().enumerate() {
        for (precision, depth) in [(DType::F32, 1), (DType::F32, 2), (DType::BF16, 1)] {
            assert!(
                outcome(changes, precision, depth)? == outcome(changes, precision, 0)?,
                "{case}, {precision}, {depth}"
            );
        }
    }
    Ok(())
}

#[test]
fn a_function_that_changes_its_own_cells_does_so_once() -> Result<()> {
    let (x, dropout) = (wave(&[64], 0.0).requires_grad()?, Arc::new(Dropout::new(0.5, &mut init())?));
    let calls = Buffer::new(&Tensor::new(1.0, x.device())?)?;
    let (counted, inner) = (calls.share(), Arc::clone(&dropout));
    let function = move |inputs: &[Tensor]| {
        counted.update(|calls| calls.add_(1))?;
        counted.set(&counted.tensor()?.mul(3)?)?;
        inner.eval();
        inner.forward(&inputs[0])?.mul(counted.tensor()?)
    };
    let loss = checkpoint(function, &[&x])?.sum(..)?;
    dropout.train();
    for _ in 0..2 {
        assert_eq!(values(&Backward::new(&loss).with_retain_graph(true).run()?[&x]), [6.0; 64]);
    }
    assert_eq!(values(&calls.tensor()?), [6.0]);
    assert!(!dropout.forward(&x)?.equal(&x)?, "the second run switched the mode again");
    Ok(())
}

#[test]
fn a_generator_made_inside_may_go_to_another_thread() -> Result<()> {
    let (x, shared) = (Tensor::ones(50, DType::F32, &tensor_cpu::device())?.requires_grad()?, Mutex::new(Rng::new(0)));
    let function = move |inputs: &[Tensor]| {
        let mut own = shared.lock().unwrap().fork();
        let first = own.normal_like(&inputs[0])?;
        let second = std::thread::scope(|scope| scope.spawn(|| own.normal_like(&first)).join().unwrap())?;
        inputs[0].mul(first.add(second)?)
    };
    let y = checkpoint(function, &[&x])?;
    assert_eq!(values(&y.sum(..)?.backward()?[&x]), values(&y));
    Ok(())
}

#[test]
fn what_cannot_be_replayed_is_an_error() -> Result<()> {
    for (dims, dtype) in [(&[][..], DType::F32), (&[512, 256], DType::F32), (&[999], DType::BF16), (&[7], DType::F64)] {
        let x = Tensor::ones(dims, dtype, &tensor_cpu::device())?.requires_grad()?;
        let stream = init().stream();
        let on_a_thread = move |inputs: &[Tensor]| {
            let noise = || stream.draw(|rng| rng.normal_like(&inputs[0]));
            inputs[0].mul(std::thread::scope(|scope| scope.spawn(noise).join().unwrap())?)
        };
        assert_refused(checkpoint(on_a_thread, &[&x])?.sum(..)?.backward(), "another result when it ran again");

        let calls = AtomicU32::new(10);
        let counting = move |inputs: &[Tensor]| inputs[0].mul(calls.fetch_add(1, Relaxed));
        assert_refused(checkpoint(counting, &[&x])?.sum(..)?.backward(), "another result when it ran again");
    }
    Ok(())
}

#[test]
fn noise_from_another_thread_is_an_error_even_if_only_the_gradient_shows_it() -> Result<()> {
    fn on_a_thread(work: impl FnOnce() -> Result<Tensor> + Send) -> Result<Tensor> {
        std::thread::scope(|scope| scope.spawn(work).join().unwrap())
    }
    for length in [5, 50_000] {
        let x = Tensor::zeros(length, DType::F32, &tensor_cpu::device())?.requires_grad()?;
        let stream = init().stream();
        let scaled = move |inputs: &[Tensor]| {
            inputs[0].mul(on_a_thread(|| stream.draw(|rng| rng.normal_like(&inputs[0])))?.mul(2)?)
        };
        assert_refused(checkpoint(scaled, &[&x])?.sum(..)?.backward(), "another result when it ran again");

        let dropout = Dropout::new(0.5, &mut init())?;
        let gated = move |inputs: &[Tensor]| inputs[0].mul(on_a_thread(|| dropout.forward(&inputs[0].exp()?))?);
        assert_refused(checkpoint(gated, &[&x])?.sum(..)?.backward(), "another result when it ran again");

        // Numbers from a seed come again by themselves, and those that the function never reads do not matter.
        let (unread, noise) = (init().stream(), |like: &Tensor| Rng::new(3).normal_like(like));
        let seeded = move |inputs: &[Tensor]| {
            on_a_thread(|| unread.draw(|rng| rng.normal_like(&inputs[0])))?;
            inputs[0].mul(on_a_thread(|| noise(&inputs[0]))?)
        };
        assert_eq!(values(&checkpoint(seeded, &[&x])?.sum(..)?.backward()?[&x]), values(&noise(&x)?));
    }
    Ok(())
}

#[test]
fn infinities_and_nan_in_the_output_are_no_difference() -> Result<()> {
    let x = Tensor::new([0.0, -1.0, 2.0], &tensor_cpu::device())?.requires_grad()?;
    let gradients = checkpoint(|inputs| inputs[0].log(), &[&x])?.sum(..)?.backward()?;
    assert_eq!(values(&gradients[&x]), [f64::INFINITY, -1.0, 0.5]);
    let empty = x.narrow(0, 0, 0)?;
    assert_eq!(values(&checkpoint(|inputs| inputs[0].log(), &[&empty])?.sum(..)?.backward()?[&x]), [0.0; 3]);
    Ok(())
}
