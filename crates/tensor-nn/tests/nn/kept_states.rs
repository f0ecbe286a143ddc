//! The keys of all that the checkpoints in `resume` lack. The file stays as it is for good.

use tensor_core::{DType, Result, StateDict};
use tensor_nn::data::{Loader, TensorDataset};
use tensor_nn::optim::{Adadelta, Adafactor, AdamW, Ema, Lbfgs, Muon, NAdam, RAdam};
use tensor_nn::*;

use crate::fixture::*;
use crate::optimizers::Build;

const OPTIMIZERS: [(&str, Build); 6] = [
    ("adadelta", |params| Box::new(Adadelta::new(params))),
    ("adafactor", |params| Box::new(Adafactor::new(params))),
    ("muon", |params| Box::new(Muon::new(params.into_iter().filter(|param| param.shape().len() == 2)))),
    ("nadam", |params| Box::new(NAdam::new(params))),
    ("radam", |params| Box::new(RAdam::new(params))),
    ("master", |params| Box::new(AdamW::new(params).with_master_weights(true))),
];

#[derive(Module)]
struct Network {
    first: Linear,
    second: Linear,
    norm: BatchNorm1d,
}

/// Everything's state after this many steps from `start`, or from the beginning.
fn run(start: Option<&StateDict>, steps: usize) -> Result<StateDict> {
    let (mut state, init) = (StateDict::new(), &mut init64());
    let load = |name: &str, load: &mut dyn FnMut(&StateDict) -> Result<()>| {
        start.map_or(Ok(()), |all| load(&all.nested(name)))
    };

    for (name, build) in OPTIMIZERS {
        let layer = filled(Linear::new(3, 2, init)?)?;
        layer.cast_to(if name == "master" { DType::BF16 } else { DType::F64 })?;
        let mut optimizer = build(layer.parameters());
        load(&format!("layers.{name}"), &mut |saved| layer.load_state_dict(saved))?;
        load(name, &mut |saved| optimizer.load_state_dict(saved))?;
        for _ in 0..steps {
            optimizer.step(&layer.forward(&wave(&[4, 3], 0.0).cast(layer.weight().dtype())?)?.sum(..)?.backward()?)?;
        }
        state.insert_nested(&format!("layers.{name}"), layer.state_dict());
        state.insert_nested(name, optimizer.state_dict());
    }

    let (first, second, norm) = (Linear::new(3, 2, init)?, Linear::new(2, 2, init)?, BatchNorm1d::new(2, init)?);
    let model = filled(Network { first, second, norm })?;
    model.first.weight().parametrize(WeightNorm::new(0))?;
    model.second.weight().parametrize(SpectralNorm::new(model.second.weight(), 0, init)?)?;
    let mut ema = Ema::new(&model, 0.5)?.with_buffers(true);
    load("model", &mut |saved| model.load_training_state(saved))?;
    load("ema", &mut |saved| ema.load_state_dict(saved))?;
    for _ in 0..steps {
        model.norm.forward(&model.second.forward(&model.first.forward(&wave(&[4, 3], 0.0))?)?)?;
        ema.update()?;
    }
    state.insert_nested("model", model.training_state());
    state.insert_nested("ema", ema.state_dict());

    let point = Param::new(&wave(&[6], 0.0))?;
    let mut lbfgs = Lbfgs::new(point.parameters()).with_iterations(1).with_evaluations(9);
    load("point", &mut |saved| point.set(saved.require("value")?))?;
    load("lbfgs", &mut |saved| lbfgs.load_state_dict(saved))?;
    for _ in 0..steps {
        lbfgs.step(|| point.tensor()?.sub(wave(&[6], 2.0) * 3.0)?.cosh()?.sum(..))?;
    }
    state.insert("point.value", point.tensor()?.detach());
    state.insert_nested("lbfgs", lbfgs.state_dict());

    let loader =
        || Ok::<_, tensor_core::Error>(Loader::new(TensorDataset::new([wave(&[12], 0.0)])?, 2)?.with_shuffle(5));
    let sizes = [3, 1, 4, 1, 5, 9, 2, 6, 5, 3, 5, 8];
    for (name, mut loader) in [
        ("buckets", loader()?.with_length_buckets(&sizes)?),
        ("weights", loader()?.with_weights(&sizes.map(|size| size as f64), 20)?.with_shard(1, 2)?),
    ] {
        load(name, &mut |saved| loader.load_state_dict(saved))?;
        if let Some([batch]) = loader.by_ref().take(steps).last().transpose()? {
            state.insert(format!("batch.{name}"), batch);
        }
        state.insert_nested(name, loader.state_dict());
    }
    Ok(state)
}

#[test]
fn the_kept_states_load_whole_and_go_on_as_an_unbroken_run() -> Result<()> {
    let kept = tensor_io::from_bytes(include_bytes!("data/v2-states.tensors"), &tensor_cpu::device())?;
    let loaded = contents(&run(Some(&kept), 0)?);
    assert!(contents(&kept).iter().all(|entry| loaded.contains(entry) || entry.0.starts_with("batch.")));

    let (resumed, unbroken) = (run(Some(&kept), 1)?, run(None, 3)?);
    for (name, tensor) in resumed.iter() {
        assert_close(tensor, &values(&unbroken[name]), 1e-6);
    }
    // The order of an epoch is a part of the format too.
    let again = run(None, 2)?;
    ["batch.buckets", "batch.weights"]
        .iter()
        .for_each(|name| assert_close(&again[*name], &values(&kept[*name]), 1e-12));
    Ok(())
}
