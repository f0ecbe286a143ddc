//! The framing of event files, and what the writer refuses. `read_events.py` has TensorBoard read their contents.

use tensor_core::{DType, Result, Tensor};
use tensor_cpu::device;
use tensor_io::SummaryWriter;

use crate::counting;

#[test]
fn a_scalar_of_zero_is_stored_as_tensorboard_stores_it() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let mut log = SummaryWriter::create(folder.path().join("runs/first"))?;
    log.add_scalar("a", 0, 300)?;
    let file = std::fs::read(log.path())?;
    // From `tensorboard.summary.writer.RecordWriter`. Between these parts are the time, and checksums that cover it.
    assert_eq!(file[..13], *b"\x18\x00\x00\x00\x00\x00\x00\x00\xa3\x7f\x4b\x22\x09");
    assert_eq!(file[21..36], *b"\x1a\x0dbrain.Event:2");
    assert_eq!(file[61..file.len() - 4], *b"\x10\xac\x02\x2a\x0a\x0a\x08\x0a\x01\x61\x15\x00\x00\x00\x00");
    assert_ne!(SummaryWriter::create(folder.path().join("runs/first"))?.path(), log.path());
    Ok(())
}

#[test]
fn a_resumed_run_marks_its_start_twice_and_leaves_the_earlier_file_alone() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let mut killed = SummaryWriter::create(folder.path())?;
    killed.add_scalar("a", 0, 310)?;
    let before = std::fs::read(killed.path())?;
    let resumed = SummaryWriter::resume(folder.path(), 300)?;
    // `Event(step=300, session_log=SessionLog(status=SessionLog.START))`, as TensorBoard serializes it.
    let start = b"\x10\xac\x02\x3a\x02\x08\x01";
    assert_eq!(std::fs::read(resumed.path())?.windows(start.len()).filter(|bytes| bytes == start).count(), 2);
    assert!(resumed.path() > killed.path());
    assert_eq!(std::fs::read(killed.path())?, before);
    Ok(())
}

#[test]
fn what_cannot_be_shown_is_refused_and_adds_nothing() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let mut log = SummaryWriter::create(folder.path())?;
    let before = std::fs::read(log.path())?;
    let refusals = [
        (log.add_scalar("", 1.0, 0), "the tag is empty"),
        (log.add_scalar("loss", 1.0, usize::MAX), "too large"),
        (log.add_histogram("w", &counting(&[0]), 0), "w: there are no values"),
        (log.add_histogram("w", &Tensor::new([1.0, f64::NAN], &device())?, 0), "no place for NaN"),
        (log.add_image("x", &counting(&[8, 8, 3]), 0), "channels before its height and width, not 8"),
        (log.add_image("x", &counting(&[8]), 0), "a picture is [height, width]"),
        (log.add_image("x", &counting(&[3, 0, 2]), 0), "no pixels"),
        (log.add_image("x", &counting(&[2, 2]).cast(DType::I64)?, 0), "not i64"),
        (SummaryWriter::resume(folder.path(), usize::MAX).map(drop), "too large"),
        (SummaryWriter::create(log.path()).map(drop), "events.out.tfevents"),
    ];
    for (result, cause) in refusals {
        let message = result.unwrap_err().to_string();
        assert!(message.contains(cause), "{message:?} does not say {cause:?}");
    }
    assert_eq!((std::fs::read(log.path())?, folder.path().read_dir()?.count()), (before, 1));
    log.add_histogram("extremes", &Tensor::new([f64::MIN, f64::MAX], &device())?, 0)
}
