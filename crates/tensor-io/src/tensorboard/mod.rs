//! Event files, which TensorBoard shows.

mod histogram;
mod messages;
mod picture;

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, SystemTime};

use messages::{Event, SessionLog, Summary, SummaryValue};
use prost::Message;
use tensor_core::internal::{bail, ensure, op};
use tensor_core::{Error, Result, Tensor};

/// Writes scalars, histograms and pictures for `tensorboard --logdir`. It needs the feature `tensorboard`.
///
/// Each call appends one record, which a running TensorBoard can read at once, so there is nothing to flush. A call
/// that fails adds nothing. A `/` in a tag groups it with others.
///
/// ```
/// # let folder = tempfile::tempdir()?;
/// # let runs = folder.path();
/// let mut log = tensor_io::SummaryWriter::create(runs.join("baseline"))?;
/// let weights = tensor_core::Tensor::new([[0.1f32, 0.9], [0.4, 0.6]], &tensor_cpu::device())?;
/// log.add_scalar("loss/training", 2.3, 0)?;
/// log.add_histogram("weights", &weights, 0)?;
/// log.add_image("filter", &weights, 0)?;
/// # Ok::<(), tensor_core::Error>(())
/// ```
#[doc(alias = "tensorboard")]
#[derive(Debug)]
pub struct SummaryWriter {
    file: File,
    path: PathBuf,
    /// Of the records that are whole.
    length: u64,
}

impl SummaryWriter {
    /// Starts a new file in the `folder` of a run, which is made if need be. TensorBoard joins a run's files. A
    /// run that goes on from a checkpoint calls [`resume`](SummaryWriter::resume) instead.
    pub fn create(folder: impl AsRef<Path>) -> Result<SummaryWriter> {
        static WRITERS: AtomicUsize = AtomicUsize::new(0);
        // Asking for the time would panic there.
        ensure!(!cfg!(target_os = "unknown"), Unsupported, "this target has no files to log to");
        let (folder, now, number) = (folder.as_ref(), since_epoch(), WRITERS.fetch_add(1, Ordering::Relaxed));
        // TensorBoard reads the files in the order of their names.
        let (seconds, nanoseconds, process) = (now.as_secs(), now.subsec_nanos(), std::process::id());
        let path = folder.join(format!("events.out.tfevents.{seconds:010}.{nanoseconds:09}.{process}.{number}"));
        let file = fs::create_dir_all(folder).and_then(|()| File::options().append(true).create_new(true).open(&path));
        let file = file.map_err(|error| Error::from(error).context(folder.display()))?;
        let mut writer = SummaryWriter { file, path, length: 0 };
        writer.append(Event { file_version: Some("brain.Event:2".into()), ..Event::default() })?;
        Ok(writer)
    }

    /// The same for a run that goes on at `step`. TensorBoard drops what the folder holds from that step on, under every
    /// tag: what a killed run logged after its last checkpoint. So all tags must count the same steps.
    ///
    /// ```
    /// # let folder = tempfile::tempdir()?;
    /// # let run = folder.path();
    /// let steps_done = 500; // from the checkpoint, or 0 without one
    /// let mut log = tensor_io::SummaryWriter::resume(run, steps_done)?;
    /// log.add_scalar("loss", 0.7, steps_done)?;
    /// # Ok::<(), tensor_core::Error>(())
    /// ```
    #[doc(alias = "purge_step")]
    pub fn resume(folder: impl AsRef<Path>, step: usize) -> Result<SummaryWriter> {
        let step = stored_step(step)?;
        let mut writer = SummaryWriter::create(folder)?;
        // One of TensorBoard's readers takes a run's first start for its beginning, and drops nothing until the second.
        for _ in 0..2 {
            writer.append(Event { step, session_log: Some(SessionLog::START), ..Event::default() })?;
        }
        Ok(writer)
    }

    /// The file that it writes.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// A point of a curve. The file stores it as `f32`.
    #[track_caller]
    pub fn add_scalar(&mut self, tag: &str, value: impl Into<f64>, step: usize) -> Result<()> {
        let scalar = Some(value.into() as f32);
        op("add_scalar", (), || self.add(tag, SummaryValue { scalar, ..SummaryValue::default() }, step))
    }

    /// The distribution of a tensor's values, which must be finite. The buckets are PyTorch's: each is a tenth wider than
    /// its neighbour towards 0.
    #[track_caller]
    pub fn add_histogram(&mut self, tag: &str, values: &Tensor, step: usize) -> Result<()> {
        op("add_histogram", values, || {
            let histogram = Some(histogram::of(values).map_err(|error| error.context(tag))?);
            self.add(tag, SummaryValue { histogram, ..SummaryValue::default() }, step)
        })
    }

    /// A picture `[height, width]` or `[channels, height, width]`, with 1, 3 or 4 channels; or a batch of the latter, in
    /// rows of 8. Pixels are bytes, or floats that are clamped to 0..=1.
    #[doc(alias = "add_images")]
    #[track_caller]
    pub fn add_image(&mut self, tag: &str, pixels: &Tensor, step: usize) -> Result<()> {
        op("add_image", pixels, || {
            let image = Some(picture::encode(pixels).map_err(|error| error.context(tag))?);
            self.add(tag, SummaryValue { image, ..SummaryValue::default() }, step)
        })
    }

    fn add(&mut self, tag: &str, value: SummaryValue, step: usize) -> Result<()> {
        ensure!(!tag.is_empty(), InvalidArgument, "the tag is empty");
        let summary = Some(Summary { values: vec![SummaryValue { tag: tag.into(), ..value }] });
        self.append(Event { step: stored_step(step)?, summary, ..Event::default() })
    }

    /// As a TFRecord: the length and then the message, each with a checksum.
    fn append(&mut self, event: Event) -> Result<()> {
        let message = Event { wall_time: since_epoch().as_secs_f64(), ..event }.encode_to_vec();
        let length = (message.len() as u64).to_le_bytes();
        let record = [&length[..], &masked_checksum(&length), &message, &masked_checksum(&message)].concat();
        if let Err(error) = self.file.write_all(&record) {
            // A part of a record would hide all later ones. If this fails too, the first error says why.
            let _ = self.file.set_len(self.length);
            return Err(Error::from(error).context(self.path.display()));
        }
        self.length += record.len() as u64;
        Ok(())
    }
}

fn stored_step(step: usize) -> Result<i64> {
    let Ok(stored) = i64::try_from(step) else { bail!(InvalidArgument, "the step {step} is too large for the file") };
    Ok(stored)
}

fn since_epoch() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

fn masked_checksum(bytes: &[u8]) -> [u8; 4] {
    crc32c::crc32c(bytes).rotate_right(15).wrapping_add(0xa282_ead8).to_le_bytes()
}
