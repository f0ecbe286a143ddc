//! Moves each row's tokens to its start and back again, so that attention needs no mask.

use tensor_core::{DType, Result, Tensor};

use crate::error::ensure;

/// A batch whose padding, wherever it was, now follows the tokens.
pub(super) struct Packed {
    pub ids: Tensor,
    /// The tokens in each row.
    pub counts: Vec<usize>,
    /// For each place of the original batch, its place in the flattened `ids`. Padding takes the first of its row.
    places: Tensor,
}

impl Packed {
    /// `None` if `mask` marks no padding.
    pub fn new(ids: &Tensor, mask: &Tensor) -> Result<Option<Packed>> {
        let (rows, length) = ids.dims2()?;
        ensure!(mask.dims() == ids.dims(), Shape, "the mask is {}, but the ids are {}", mask.shape(), ids.shape());
        let marks = mask.detach().cast(DType::F32)?.to_vec::<f32>()?;
        let is_binary = marks.iter().all(|&mark| mark == 0.0 || mark == 1.0);
        ensure!(is_binary, InvalidArgument, "the mask must be 1 for a token and 0 for padding");
        if !marks.contains(&0.0) {
            return Ok(None);
        }
        let counts: Vec<usize> =
            marks.chunks(length).map(|row| row.iter().filter(|&&mark| mark == 1.0).count()).collect();
        let longest = counts.iter().copied().fold(1, usize::max);
        let (mut packed, mut places) = (vec![0i64; rows * longest], Vec::with_capacity(marks.len()));
        let given = ids.cast(DType::I64)?.to_vec::<i64>()?;
        for (row, (ids, marks)) in given.chunks(length).zip(marks.chunks(length)).enumerate() {
            let (start, mut next) = (row * longest, row * longest);
            for (&id, &mark) in ids.iter().zip(marks) {
                places.push(if mark == 1.0 { next } else { start } as i64);
                if mark == 1.0 {
                    packed[next] = id;
                    next += 1;
                }
            }
        }
        let (ids, places) = (
            Tensor::from_vec(packed, [rows, longest], ids.device())?,
            Tensor::from_vec(places, [rows, length], ids.device())?,
        );
        Ok(Some(Packed { ids, counts, places }))
    }

    /// Puts the states `[rows, longest, width]` where their tokens came from.
    pub fn unpack(&self, states: &Tensor) -> Result<Tensor> {
        states.flatten(0, 1)?.embedding(&self.places)
    }
}
