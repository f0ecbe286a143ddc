//! The length of each row of a cache, on the host and on the device.

use std::sync::{Arc, OnceLock};

use tensor_core::internal::{ensure, op};
use tensor_core::{AttentionOptions, DType, Device, Result, Tensor};

#[derive(Clone, Debug, Default)]
pub(in crate::layers) struct Lengths {
    rows: Vec<usize>,
    /// Made only where the rows differ. It then follows them without another upload while all grow alike.
    on_device: Arc<OnceLock<Tensor>>,
}

impl From<Vec<usize>> for Lengths {
    fn from(rows: Vec<usize>) -> Lengths {
        Lengths { rows, on_device: Arc::default() }
    }
}

impl Lengths {
    /// Of `new`, `[rows, .., positions, width]`, whose rows have `counts` positions or else all.
    #[track_caller]
    pub fn of(new: &Tensor, counts: Option<&[usize]>) -> Result<Lengths> {
        let (rows, positions) = (if new.rank() > 2 { new.dims()[0] } else { 1 }, new.size(-2)?);
        // A batch without rows still counts its positions.
        let Some(counts) = counts else { return Ok(vec![positions; rows.max(1)].into()) };
        op("attention", (), || {
            ensure!(counts.len() == rows, Shape, "there are {} counts for {rows} rows", counts.len());
            let most = counts.iter().copied().max().unwrap_or(0);
            ensure!(most <= positions, InvalidArgument, "a count of {most} exceeds the {positions} new positions");
            Ok(if rows == 0 { vec![positions] } else { counts.to_vec() }.into())
        })
    }

    pub fn rows(&self) -> &[usize] {
        &self.rows
    }

    pub fn longest(&self) -> usize {
        self.rows.iter().copied().max().unwrap_or(0)
    }

    /// The length that all rows have, unless they differ.
    pub fn common(&self) -> Option<usize> {
        self.rows.is_sorted_by(|a, b| a == b).then(|| self.longest())
    }

    /// `i64` `[rows]`.
    pub fn tensor(&self, device: &Device) -> Result<Tensor> {
        if let Some(tensor) = self.on_device.get().filter(|tensor| tensor.device() == device) {
            return Ok(tensor.clone());
        }
        let tensor = Tensor::from_vec(self.rows.iter().map(|&len| len as i64).collect(), self.rows.len(), device)?;
        self.on_device.get_or_init(|| tensor.clone());
        Ok(tensor)
    }

    /// The `count` positions after each row's end: `[rows, count]`, or `[1, count]` if the rows are alike.
    pub fn following(&self, count: usize, device: &Device) -> Result<Tensor> {
        let from = |start: usize| Tensor::arange(start, start.saturating_add(count), 1, DType::I64, device);
        match self.common() {
            Some(len) => from(len)?.unsqueeze(0),
            None => self.tensor(device)?.unsqueeze(1)?.add(from(0)?),
        }
    }

    pub fn plus(&self, added: &Lengths) -> Result<Lengths> {
        if self.rows.is_empty() {
            return Ok(added.clone());
        }
        let rows = self.rows.iter().zip(&added.rows).map(|(len, count)| len + count).collect();
        let on_device = match (self.on_device.get(), added.common()) {
            (Some(tensor), Some(count)) => tensor.add(count)?.into(),
            _ => OnceLock::new(),
        };
        Ok(Lengths { rows, on_device: Arc::new(on_device) })
    }

    /// `options` for causal queries that follow these lengths.
    pub fn as_offsets(&self, options: AttentionOptions, device: &Device) -> Result<AttentionOptions> {
        Ok(match self.common() {
            Some(len) => options.with_causal_offset(len),
            None => options.with_causal_offsets(&self.tensor(device)?),
        })
    }

    /// The key lengths that hide the rest of `keys`, if any row has a rest.
    pub fn within(&self, keys: &Tensor) -> Result<Option<Tensor>> {
        (self.common() != Some(keys.size(-2)?)).then(|| self.tensor(keys.device())).transpose()
    }
}
