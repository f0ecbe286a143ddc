//! Ten times the steps or the parameters cost about ten times as much, and nothing keeps a copy for each step.

use tensor_core::autograd::{Backward, checkpoint};
use tensor_core::{AttentionOptions, DType, Device, Error, Result, StateDict, Tensor, autocast, s};
use tensor_nn::optim::*;
use tensor_nn::*;

use crate::fixture::*;
use crate::heap;

/// Expects ten times the `size` to take at most 13 times the bytes from the heap. The device keeps no pool, so every
/// buffer is among them.
#[track_caller]
fn assert_linear(size: usize, work: impl Fn(usize, &Device) -> Result<()>) -> Result<()> {
    let device = tensor_cpu::Builder::new().with_threads(1).with_pool_capacity(0).build()?;
    let cost = |size| {
        let before = heap::bytes();
        work(size, &device).map(|()| heap::bytes() - before)
    };
    let (small, large) = (cost(size)?, cost(10 * size)?);
    assert!(large < 13 * small, "{small} bytes, then {large}");
    Ok(())
}

fn leaf(dims: &[usize], device: &Device) -> Result<Tensor> {
    wave32(dims, 0.0).to_device(device)?.requires_grad()
}

fn twice_backward(output: &Tensor, input: &Tensor) -> Result<()> {
    let slope = Backward::new(&output.square()?.sum(..)?).with_create_graph(true).grad(&[input])?.remove(0);
    slope.square()?.sum(..)?.backward().map(drop)
}

#[test]
fn a_gradient_at_every_step_does_not_search_the_past() -> Result<()> {
    assert_linear(100, |steps, device| {
        let mut q = leaf(&[3], device)?;
        for _ in 0..steps {
            let force = Backward::new(&q.square()?.sum(..)?).with_create_graph(true).grad(&[&q])?.remove(0);
            q = q.sub(force.mul(0.001)?)?;
        }
        q.sum(..)?.backward().map(drop)
    })
}

#[test]
fn writes_into_parts_are_linear_in_both_passes_and_in_second_derivatives() -> Result<()> {
    type Write = fn(&mut Tensor, usize, &Tensor) -> Result<()>;
    let writes: [Write; 7] = [
        |out, i, w| out.set(i, w.get(0)?.mul(i)?),
        |out, i, _| out.set(i, out.get(i - 1)?),
        |out, i, w| out.set(i, &out.get(i - 1)?.matmul(w)?.tanh()?),
        |out, i, w| out.slice_mut(s![i])?.mul_(w.get(1)?),
        |out, i, _| out.slice_assign(s![i, ..;2], out.slice(s![i - 1, 1..;2])?),
        |out, i, w| out.index_copy_(0, &Tensor::new([i as i64], w.device())?, &w.narrow(0, 0, 1)?),
        |out, i, w| {
            let [last, this] = [i - 1, i].map(|row| Tensor::new([row as i64], w.device()).unwrap());
            out.index_add_(0, &this, &out.index_select(0, &last)?.mul(0.5)?)
        },
    ];
    for write in writes {
        for tracked in [false, true] {
            assert_linear(40, |rows, device| {
                let w = if tracked { leaf(&[256, 256], device)? } else { leaf(&[256, 256], device)?.detach() };
                let (mut out, w) = (w.get(0)?.expand([rows, 256])?.mul(1)?, w);
                (1..rows).try_for_each(|row| write(&mut out, row, &w))?;
                if tracked { twice_backward(&out, &w) } else { Ok(()) }
            })?;
        }
    }
    Ok(())
}

#[test]
fn second_derivatives_through_many_parts_are_linear() -> Result<()> {
    assert_linear(40, |steps, device| {
        let x = leaf(&[steps, 256], device)?;
        twice_backward(&x.iter(0)?.try_fold(x.get(0)?, |sum, row| sum.add(row)?.tanh())?, &x)
    })?;
    assert_linear(30, |steps, device| {
        let (lstm, x) =
            (Lstm::new(RecurrentConfig::new(4, 16), &mut Init::random(0, device))?, leaf(&[steps, 16, 4], device)?);
        twice_backward(&lstm.forward(&x)?, &x)
    })
}

/// Nothing counts a scan that allocates nothing, so these are of a size at which one for each item would never end.
#[test]
fn a_hundred_thousand_groups_streams_and_names_load() -> Result<()> {
    assert_linear(10_000, |count, device| {
        let init = &mut Init::random(0, device);
        let layers =
            (0..count).map(|_| Ok((Bias::new(1, init)?, Dropout::new(0.5, init)?))).collect::<Result<Vec<_>>>()?;
        layers.load_training_state(&layers.training_state())?;

        let groups = layers.parameters().into_iter().map(|param| Group::new([param]));
        let mut optimizer = groups.fold(Sgd::new([]).with_momentum(0.5), Sgd::with_group);
        let one = Tensor::ones(1, DType::F32, device)?;
        let mut gradients = layers.parameters().iter().map(|param| (param.id(), one.clone())).collect();
        optimizer.step(&gradients)?;
        let mut checkpoint = StateDict::new();
        checkpoint.insert_nested("optimizer", optimizer.state_dict());
        optimizer.load_state_dict(&checkpoint.nested("optimizer"))?;
        for (position, param) in layers.parameters().iter().enumerate() {
            assert_eq!(checkpoint.nested(&format!("optimizer.{position}")).len(), 1);
            assert!(checkpoint.remove(&format!("optimizer.{position}.momentum_buffer")).is_some());
            assert!(gradients.remove(param).is_some());
        }
        Ok(())
    })
}

#[test]
fn autocast_holds_one_cast_of_a_weight_for_all_steps() -> Result<()> {
    let device = separate_device();
    let (gru, x) =
        (Gru::new(RecurrentConfig::new(8, 512), &mut Init::random(0, &device))?, leaf(&[50, 1, 8], &device)?);
    let held = |forward: &dyn Fn() -> Result<Tensor>| {
        let before = device.counters().live_bytes;
        forward().map(|_output| device.counters().live_bytes - before)
    };
    let (plain, one_cast) = (held(&|| gru.forward(&x))?, 2 * gru.parameter_count());
    assert!(held(&|| autocast(DType::BF16, || gru.forward(&x)))? <= plain + one_cast);

    let weight = leaf(&[512, 512], &device)?;
    let step = |h: Tensor, _| autocast(DType::F16, || h.matmul(&weight.t()?));
    assert!(held(&|| (0..50).try_fold(weight.get(0)?, step))? < 2 * 2 * weight.numel());

    let experts = leaf(&[40, 128, 128], &device)?;
    let step = |h: Tensor, turn: usize| autocast(DType::F16, || h.matmul(&experts.get(turn % 40)?));
    assert!(held(&|| (0..400).try_fold(experts.get(0)?.get(0)?, step))? < 2 * 2 * experts.numel());
    Ok(())
}

#[test]
fn attention_by_hand_holds_no_copy_of_a_cache_and_has_the_gradient_of_one_pass() -> Result<()> {
    let (device, steps) = (separate_device(), 100);
    let x = leaf(&[1, 1, steps, 256], &device)?;
    let (mut cache, mut outputs) = (KvCache::with_capacity(steps), Vec::new());
    for step in 0..steps {
        let new = x.narrow(2, step, 1)?;
        let (keys, values) = cache.append(&new, &new)?;
        outputs.push(new.matmul(&keys.mt()?)?.div(16)?.softmax(-1)?.matmul(&values)?);
    }
    assert!(device.counters().live_bytes < 10 * 4 * x.numel(), "{}", device.counters().live_bytes);
    let whole = x.scaled_dot_product_attention(&x, &x, AttentionOptions::new().with_causal(true))?;
    let gradient = |output: &Tensor| Ok::<_, Error>(output.square()?.sum(..)?.backward()?[&x].clone());
    assert!(gradient(&Tensor::cat(&outputs, 2)?)?.sub(gradient(&whole)?)?.abs()?.max()?.item::<f32>()? < 1e-4);
    Ok(())
}

#[test]
fn long_chains_drop_without_recursion_whatever_their_closures_hold() -> Result<()> {
    type Link = fn(&Tensor, &Tensor) -> Result<Tensor>;
    let links: [Link; 3] = [
        |_, last| checkpoint(|inputs| inputs[0].mul(1), &[last]),
        // The last link is held, but is no input in the graph.
        |start, last| checkpoint(|inputs| inputs[0].mul(1), &[start, last]),
        |start, last| {
            let last = last.clone();
            Ok(start.with_hook(move |grad| grad.add(last.detach())))
        },
    ];
    let run = move || -> Result<()> {
        let start = wave32(&[], 0.0).requires_grad()?;
        links.iter().try_for_each(|link| (0..20_000).try_fold(start.clone(), |last, _| link(&start, &last)).map(drop))
    };
    std::thread::Builder::new().stack_size(256 << 10).spawn(run)?.join().unwrap()
}
