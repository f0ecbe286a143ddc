//! Running an iterator ahead of its consumer, on another thread.

use std::sync::mpsc::{Receiver, sync_channel};
use std::thread::{self, JoinHandle};

use tensor_core::Result;

/// Dropping it stops the thread, and waits for the item that is being made.
pub(super) struct Prefetch<T> {
    running: Option<(Receiver<T>, JoinHandle<()>)>,
}

impl<T: Send + 'static> Prefetch<T> {
    /// Keeps up to `depth` items ready, which is at least 1.
    pub fn spawn(mut items: impl Iterator<Item = T> + Send + 'static, depth: usize) -> Result<Prefetch<T>> {
        // The thread holds one more while it waits to send.
        let (sender, receiver) = sync_channel(depth - 1);
        let worker = thread::Builder::new().name("tensor-loader".into());
        let worker = worker.spawn(move || drop(items.try_for_each(|item| sender.send(item))))?;
        Ok(Prefetch { running: Some((receiver, worker)) })
    }
}

impl<T> Iterator for Prefetch<T> {
    type Item = T;

    /// A panic on the thread goes on here, as if the iterator had run on this one.
    fn next(&mut self) -> Option<T> {
        let item = self.running.as_ref()?.0.recv().ok();
        if item.is_none()
            && let Err(panic) = self.running.take()?.1.join()
        {
            std::panic::resume_unwind(panic);
        }
        item
    }
}

impl<T> Drop for Prefetch<T> {
    fn drop(&mut self) {
        if let Some((receiver, worker)) = self.running.take() {
            drop(receiver);
            // A panic over an item that nobody asked for has been printed, and concerns no one.
            let _ = worker.join();
        }
    }
}
