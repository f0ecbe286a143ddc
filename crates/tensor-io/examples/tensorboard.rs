//! Logs a made-up run in the folder that is its argument, for `tensorboard --logdir` and for `tests/read_events.py`.

use tensor_core::{DType, Result, Tensor};
use tensor_io::SummaryWriter;

fn main() -> Result<()> {
    let (folder, cpu) = (std::env::args_os().nth(1).unwrap_or("runs".into()), tensor_cpu::device());
    let ramp = |count: usize| Tensor::arange(0, count, 1, DType::F32, &cpu);

    // The run is killed twice, each time some steps after its last checkpoint.
    for steps in [0..45, 40..70, 60..100] {
        let mut log = if steps.start == 0 {
            SummaryWriter::create(&folder)
        } else {
            SummaryWriter::resume(&folder, steps.start)
        }?;
        steps.into_iter().try_for_each(|step| log.add_scalar("loss/größe", step as f64 / 4.0, step))?;
    }
    let mut log = SummaryWriter::create(&folder)?;
    log.add_histogram("weights", &ramp(1000)?.sub(300)?.div(8)?, 7)?;
    log.add_image("colour", &ramp(60)?.reshape([3, 4, 5])?.cast(DType::U8)?, 7)?;
    log.add_image("gray", &ramp(20)?.reshape([4, 5])?.sub(2)?.div(16)?, 7)?;
    log.add_image("batch", &ramp(240)?.reshape([10, 4, 2, 3])?.cast(DType::U8)?, 7)
}
