//! A run that is stopped and resumed ends with the same bits as one that is not.

use tensor_core::{Device, Result, StateDict, Tensor};
use tensor_nn::data::{Loader, TensorDataset};
use tensor_nn::optim::{LossScaler, Optimizer, Plateau, Schedule};
use tensor_nn::*;

use crate::fixture::*;
use crate::optimizers::{ALL, Build, ELEMENTWISE};

struct Run {
    model: Sequential,
    optimizer: Box<dyn Optimizer>,
    schedule: Schedule,
    scaler: LossScaler,
    loader: Loader<TensorDataset<2>>,
}

impl Run {
    fn new(build: Build, width: usize, init: &mut Init) -> Result<Run> {
        let model = Sequential::new()
            .with(Linear::new(64, width, init)?)
            .with(BatchNorm1d::new(width, init)?)
            .with(Dropout::new(0.25, init)?)
            .with(Linear::new(width, 3, init)?);
        let classes = Tensor::from_vec((0..80).map(|sample| sample % 3i64).collect(), 80, init.device())?;
        let dataset = TensorDataset::new([wave32(&[80, 64], 0.0).to_device(init.device())?, classes])?;
        Ok(Run {
            optimizer: build(model.parameters()),
            model,
            schedule: Schedule::cosine(0.01, 6, 0.0)?.with_warmup(2),
            scaler: LossScaler::new(init.device())?.with_growth_interval(3),
            loader: Loader::new(dataset, 32)?.with_shuffle(5),
        })
    }

    /// One batch, or the end of an epoch.
    fn advance(&mut self, scaled: bool) -> Result<()> {
        let Some([x, classes]) = self.loader.next().transpose()? else { return Ok(()) };
        let loss = loss::cross_entropy(&self.model.forward(&x)?, &classes)?;
        self.schedule.advance(&mut *self.optimizer);
        if !scaled {
            return self.optimizer.step(&loss.backward()?);
        }
        self.scaler.step(&mut *self.optimizer, &self.scaler.backward(&loss)?).map(drop)
    }

    fn save(&self) -> StateDict {
        let mut checkpoint = StateDict::new();
        checkpoint.insert_nested("model", self.model.training_state());
        checkpoint.insert_nested("optimizer", self.optimizer.state_dict());
        checkpoint.insert_nested("schedule", self.schedule.state_dict());
        checkpoint.insert_nested("scaler", self.scaler.state_dict());
        checkpoint.insert_nested("loader", self.loader.state_dict());
        checkpoint
    }

    fn resume(build: Build, checkpoint: &StateDict, device: &Device) -> Result<Run> {
        let mut run = Run::new(build, checkpoint.require("model.0.bias")?.numel(), &mut Init::empty(device))?;
        run.model.load_training_state(&checkpoint.nested("model"))?;
        run.optimizer.load_state_dict(&checkpoint.nested("optimizer"))?;
        run.schedule.load_state_dict(&checkpoint.nested("schedule"))?;
        run.scaler.load_state_dict(&checkpoint.nested("scaler"))?;
        run.loader.load_state_dict(&checkpoint.nested("loader"))?;
        Ok(run)
    }
}

#[test]
fn resuming_after_every_step_on_one_thread_or_two_changes_no_bit() -> Result<()> {
    let devices = [separate_device(), tensor_cpu::Builder::new().with_threads(2).build()?];
    for (build, scaled) in ALL.into_iter().flat_map(|build| [(build, false), (build, true)]) {
        let mut unbroken = Run::new(build, 600, &mut Init::random(4, &devices[0]))?;
        let mut checkpoint = unbroken.save();
        for step in 0..9 {
            unbroken.advance(scaled)?;
            let mut resumed = Run::resume(build, &checkpoint, &devices[step % 2])?;
            resumed.advance(scaled)?;
            checkpoint = resumed.save();
        }
        assert_eq!((unbroken.loader.epoch(), unbroken.schedule.position()), (2, 7));
        assert!(contents(&checkpoint) == contents(&unbroken.save()));
    }
    Ok(())
}

#[test]
fn the_checkpoints_of_every_release_load_whole_and_go_on_alike() -> Result<()> {
    ["v1-checkpoints.tensors", "v2-checkpoints.tensors"].into_iter().try_for_each(check_stored)
}

/// Each file was written with that version of the keys, and stays as it is for good.
fn check_stored(file: &str) -> Result<()> {
    let device = tensor_cpu::device();
    let path = format!("{}/tests/nn/data/{file}", env!("CARGO_MANIFEST_DIR"));
    let stored = tensor_io::load(path, &device)?;
    for (position, build) in ALL.into_iter().take(ELEMENTWISE).enumerate() {
        let mut unbroken = Run::new(build, 4, &mut Init::random(4, &device))?;
        (0..5).try_for_each(|_| unbroken.advance(true))?;
        let checkpoint = stored.nested(&position.to_string());
        let mut resumed = Run::resume(build, &checkpoint, &device)?;
        let saved_again = contents(&resumed.save());
        assert!(contents(&checkpoint).iter().all(|entry| saved_again.contains(entry)));

        let [expected, outputs] = [&mut unbroken, &mut resumed].map(|run| {
            (0..2).try_for_each(|_| run.advance(true))?;
            run.model.forward(&wave32(&[8, 64], 1.0))
        });
        assert_close(&outputs?, &values(&expected?), 1e-4);
    }
    let mut plateau = Plateau::minimizing();
    plateau.load_state_dict(&stored.nested("plateau"))?;
    assert_eq!(contents(&plateau.state_dict()), contents(&stored.nested("plateau")));
    Ok(())
}
