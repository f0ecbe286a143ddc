//! Softmax, layer norm and batch norm: kernels that go over a row several times while it is in the cache.

pub(crate) mod channels;
pub(crate) mod rows;
pub(crate) mod softmax;
mod softmax_columns;
mod spans;
#[cfg(test)]
mod tests;

/// How many rows of this length make a task.
fn rows_per_task(length: usize) -> usize {
    ((1 << 13) / length).max(1)
}
