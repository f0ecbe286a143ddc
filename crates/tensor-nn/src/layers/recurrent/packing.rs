//! Between a padded batch and packed rows, which hold no padding and come step by step, the longest sequence first.

use std::cmp::Reverse;
use std::sync::Arc;

use tensor_core::internal::{bail, ensure, sort_indices};
use tensor_core::{Result, Tensor};

pub(super) struct Packing {
    steps: usize,
    pub batch: usize,
    batch_first: bool,
    /// How many sequences reach each step.
    pub batch_sizes: Arc<[usize]>,
    /// `None` if there is no padding.
    indices: Option<PackingIndices>,
}

struct PackingIndices {
    /// For each packed row, its place among the padded positions.
    places: Tensor,
    /// The sequences, the longest first.
    order: Tensor,
}

impl Packing {
    /// For `x` of three dimensions.
    pub fn new(x: &Tensor, lengths: Option<&[usize]>, batch_first: bool) -> Result<Packing> {
        let (steps, batch) = (x.dims()[usize::from(batch_first)], x.dims()[usize::from(!batch_first)]);
        ensure!(steps > 0, Shape, "the input has no steps");
        if let Some(lengths) = lengths {
            ensure!(lengths.len() == batch, Shape, "there are {} lengths for a batch of {batch}", lengths.len());
            if let Some(sequence) = lengths.iter().position(|&length| length > steps) {
                bail!(
                    InvalidArgument,
                    "sequence {sequence} has length {}, but there are {steps} steps",
                    lengths[sequence]
                );
            }
        }
        let Some(lengths) = lengths.filter(|lengths| lengths.iter().any(|&length| length < steps)) else {
            let batch_sizes = vec![batch; if batch == 0 { 1 } else { steps }].into();
            return Ok(Packing { steps, batch, batch_first, batch_sizes, indices: None });
        };
        let mut order: Vec<usize> = (0..batch).collect();
        sort_indices(&mut order, |sequence| Reverse(lengths[sequence]));
        let reaching = |step| order.partition_point(|&sequence| lengths[sequence] > step);
        let batch_sizes: Arc<[usize]> = (0..lengths[order[0]]).map(reaching).collect();
        let place = move |step, sequence| if batch_first { sequence * steps + step } else { step * batch + sequence };
        let places = batch_sizes.iter().enumerate();
        let places =
            places.flat_map(|(step, &count)| order[..count].iter().map(move |&sequence| place(step, sequence)));
        let index = |numbers: &[usize]| {
            Tensor::from_vec(numbers.iter().map(|&number| number as i64).collect(), numbers.len(), x.device())
        };
        let indices = PackingIndices { places: index(&places.collect::<Vec<_>>())?, order: index(&order)? };
        Ok(Packing { steps, batch, batch_first, batch_sizes, indices: Some(indices) })
    }

    pub fn pack(&self, x: &Tensor) -> Result<Tensor> {
        match &self.indices {
            Some(indices) => x.flatten(0, 1)?.index_select(0, &indices.places),
            None if self.batch_first => x.transpose(0, 1)?.flatten(0, 1),
            None => x.flatten(0, 1),
        }
    }

    /// With zeros for the padding.
    pub fn unpack(&self, rows: &Tensor) -> Result<Tensor> {
        let Packing { steps, batch, batch_first, .. } = *self;
        let Some(indices) = &self.indices else {
            let padded = rows.unflatten(0, [steps, batch])?;
            return if batch_first { padded.transpose(0, 1) } else { Ok(padded) };
        };
        let mut padded = Tensor::zeros([steps * batch, rows.dims()[1]], rows.dtype(), rows.device())?;
        padded.index_add_(0, &indices.places, rows)?;
        padded.unflatten(0, if batch_first { [batch, steps] } else { [steps, batch] })
    }

    /// States `[.., batch, hidden]` in the order of the packed rows.
    pub fn sort(&self, states: Tensor) -> Result<Tensor> {
        self.indices.as_ref().map_or(Ok(states.clone()), |indices| states.index_select(-2, &indices.order))
    }

    /// The reverse of [`sort`](Packing::sort).
    pub fn unsort(&self, states: Tensor) -> Result<Tensor> {
        let Some(indices) = &self.indices else { return Ok(states) };
        states.index_select(-2, &indices.order.argsort(0, false)?)
    }
}
