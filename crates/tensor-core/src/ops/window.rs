//! The geometry that convolution, pooling and interpolation share.
//!
//! Inside those ops every tensor is `[n, c, d, h, w]`. With fewer spatial dimensions, the leading ones have size 1.

use std::fmt;

use super::create::host_vec;
use super::stft::float_table;
use crate::backend::{Layout, Window};
use crate::error::{Result, ensure};
use crate::shape::{check_sizes, saturated_size};
use crate::{Element, Ints, Tensor};

/// An option as the user gave it: one value for each spatial dimension, or one for all.
#[derive(Clone, Copy)]
pub(super) struct PerAxis {
    values: [i64; 3],
    /// May exceed 3, which `resolve` reports.
    count: usize,
}

impl PerAxis {
    pub fn new(values: impl Ints) -> PerAxis {
        let list = values.to_list();
        PerAxis { values: std::array::from_fn(|axis| list.get(axis).copied().unwrap_or(0)), count: list.len() }
    }

    /// The values for depth, height and width. None may be below `least`, which the missing dimensions get.
    pub fn resolve(self, rank: usize, name: &str, least: usize) -> Result<[usize; 3]> {
        const MOST: i64 = i32::MAX as i64;
        let count = self.count;
        ensure!(count == 1 || count == rank, InvalidArgument, "the {name} has {count} values for {rank} dimensions");
        let mut resolved = [least; 3];
        for (slot, &value) in resolved[3 - rank..].iter_mut().zip(self.values[..count].iter().cycle()) {
            let allowed = least as i64..=MOST;
            ensure!(allowed.contains(&value), InvalidArgument, "the {name} {self:?} is outside {allowed:?}");
            *slot = value as usize;
        }
        Ok(resolved)
    }
}

impl fmt::Debug for PerAxis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", &self.values[..self.count.min(3)])
    }
}

/// `[c, spatial..]` or `[n, c, spatial..]`, with `rank` spatial dimensions, as `[n, c, d, h, w]`.
pub(super) fn to_volumes(tensor: &Tensor, rank: usize) -> Result<Tensor> {
    let (unbatched, batched) = (rank + 1, rank + 2);
    ensure!(
        tensor.rank() == unbatched || tensor.rank() == batched,
        Shape,
        "expected {batched} dimensions, or {unbatched} without a batch"
    );
    let (leading, spatial) = tensor.dims().split_at(tensor.rank() - rank);
    let mut dims = [1; 5];
    dims[2 - leading.len()..2].copy_from_slice(leading);
    dims[5 - rank..].copy_from_slice(spatial);
    tensor.reshaped(&dims)
}

/// Drops from an op's result the dimensions that `to_volumes` added to its `input`.
pub(super) fn from_volumes(result: &Tensor, input: &Tensor, rank: usize) -> Result<Tensor> {
    result.reshaped(&result_dims(result.dims(), input, rank))
}

/// The shape that `from_volumes` gives.
pub(super) fn result_dims(volumes: &[usize], input: &Tensor, rank: usize) -> Vec<usize> {
    [&volumes[rank + 2 - input.rank()..2], &volumes[5 - rank..]].concat()
}

/// The depth, height and width of `[n, c, d, h, w]`.
pub(super) fn extent(volumes: &Tensor) -> [usize; 3] {
    std::array::from_fn(|axis| volumes.dims()[2 + axis])
}

/// The shape of `volumes` with other channels and another extent.
pub(super) fn resized(volumes: &Tensor, channels: usize, [d, h, w]: [usize; 3]) -> Result<[usize; 5]> {
    let dims = [volumes.dims()[0], channels, d, h, w];
    check_sizes(&dims)?;
    Ok(dims)
}

/// Whether `[n, c, d, h, w]` lies as a convolution with a pre-packed weight leaves it.
pub(super) fn has_channels_last(volumes: &Tensor) -> bool {
    !volumes.is_contiguous() && volumes.layout().permuted(&[0, 2, 3, 4, 1]).is_contiguous()
}

/// That layout.
pub(super) fn channels_last([n, c, d, h, w]: [usize; 5]) -> Layout {
    Layout::contiguous(&[n, d, h, w, c]).permuted(&[0, 4, 1, 2, 3])
}

/// A size that was computed in `i128`, where no tensor's sizes and no resolved option can overflow.
pub(super) fn checked_size(size: i128) -> Result<usize> {
    let size = saturated_size(size);
    check_sizes(&[size])?;
    Ok(size)
}

impl Window {
    /// From the first tap to the last, both included.
    pub(super) fn span(&self, axis: usize) -> i128 {
        (self.size[axis] as i128 - 1) * self.dilation[axis] as i128 + 1
    }

    /// How much of the padded input that many outputs cover.
    pub(super) fn reach(&self, axis: usize, outputs: usize) -> i128 {
        (outputs as i128 - 1) * self.stride[axis] as i128 + self.span(axis)
    }

    /// How many places the window takes. With `overhang` the last may pass the end, if it starts before the padding.
    pub(super) fn output_extent(&self, input: [usize; 3], overhang: bool) -> Result<[usize; 3]> {
        let mut output = [1; 3];
        for (axis, size) in input.into_iter().enumerate() {
            let [before, after] = self.padding[axis].map(|padding| padding as i128);
            let (end, span, stride) = (before + size as i128, self.span(axis), self.stride[axis] as i128);
            let padded = checked_size(end + after)?;
            let mut last = (end + after - span + if overhang { stride - 1 } else { 0 }).div_euclid(stride);
            if overhang && last * stride >= end {
                last -= 1;
            }
            ensure!(last >= 0, Shape, "a window that spans {span} does not fit a padded size of {padded}");
            output[axis] = last as usize + 1;
        }
        Ok(output)
    }
}

/// The vector of `entry(0..count)`, on the device of `like`.
pub(super) fn table<T: Element>(like: &Tensor, count: usize, entry: impl Fn(usize) -> T) -> Result<Tensor> {
    let mut entries = host_vec(count)?;
    entries.extend((0..count).map(entry));
    Tensor::from_vec(entries, count, like.device())
}

/// A `table` that broadcasts along dimension `dim` of `like`.
pub(super) fn table_along<T: Element>(
    like: &Tensor,
    dim: usize,
    count: usize,
    entry: impl Fn(usize) -> T,
) -> Result<Tensor> {
    table(like, count, entry)?.reshaped(&dims_along(like, dim, count))
}

/// A `table_along` in the dtype of `like`, which is a float.
pub(super) fn factors_along(like: &Tensor, dim: usize, count: usize, entry: impl Fn(usize) -> f64) -> Result<Tensor> {
    float_table(&dims_along(like, dim, count), like.dtype(), like.device(), entry)
}

fn dims_along(like: &Tensor, dim: usize, count: usize) -> Vec<usize> {
    let mut dims = vec![1; like.rank() - dim];
    dims[0] = count;
    dims
}
