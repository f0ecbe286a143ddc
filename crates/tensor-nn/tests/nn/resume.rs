//! A run that is stopped and resumed ends with the same bits as one that is not.

use tensor_core::{Device, Result, StateDict, Tensor};
use tensor_nn::data::{Loader, TensorDataset};
use tensor_nn::optim::{LossScaler, Optimizer, Schedule};
use tensor_nn::*;

use crate::fixture::*;
use crate::optimizers::{ALL, Build};

struct Run {
    model: Sequential,
    optimizer: Box<dyn Optimizer>,
    schedule: Schedule,
    scaler: LossScaler,
    loader: Loader<TensorDataset<2>>,
}

impl Run {
    fn new(build: Build, init: &mut Init) -> Result<Run> {
        let model = Sequential::new()
            .with(Linear::new(64, 600, init)?)
            .with(BatchNorm1d::new(600, init)?)
            .with(Dropout::new(0.25, init)?)
            .with(Linear::new(600, 3, init)?);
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
        let mut run = Run::new(build, &mut Init::empty(device))?;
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
        let mut unbroken = Run::new(build, &mut Init::random(4, &devices[0]))?;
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
