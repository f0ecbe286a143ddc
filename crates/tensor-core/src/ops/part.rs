//! Views of a part of a tensor.

use crate::args::{non_negative, resolve_index};
use crate::autograd::{Retention, is_recording, record_region, record_write};
use crate::backend::ViewMut;
use crate::call::op;
use crate::error::{Result, ensure};
use crate::slicing::Region;
use crate::{Int, Ints, Slice, Tensor};

impl Tensor {
    /// The view that Python writes as `x[...]`; see [`s!`](crate::s).
    #[doc = example!("assert_eq!(Tensor::new([[1, 2, 3], [4, 5, 6]], &cpu)?.slice(s![-1, ..;2])?.to_vec::<i32>()?, [4, 6]);")]
    #[track_caller]
    pub fn slice(&self, slices: impl AsRef<[Slice]>) -> Result<Tensor> {
        op("slice", self, || Ok(self.region(&Region::resolve(slices.as_ref(), self.dims())?)))
    }

    /// The view of a range along one dimension.
    #[doc = example!(
        "let x = Tensor::new([[1, 2, 3], [4, 5, 6]], &cpu)?;",
        "assert_eq!(x.slice_dim(-1, 1..)?.to_vec::<i32>()?, [2, 3, 5, 6]);",
        "assert_eq!(x.slice_dim(0, ..=0)?.to_vec::<i32>()?, [1, 2, 3]);",
        "assert_eq!(x.slice_dim(1, Slice::range(0, 3).with_step(2))?.to_vec::<i32>()?, [1, 3, 4, 6]);",
    )]
    #[track_caller]
    pub fn slice_dim(&self, dim: impl Int, slice: impl Into<Slice>) -> Result<Tensor> {
        op("slice_dim", self, || {
            let mut slices = vec![Slice::from(..); self.existing_dim(dim)?];
            slices.push(slice.into());
            self.slice(slices)
        })
    }

    /// The view of `length` indices from `start` along `dim`. Unlike a slice, it is an error if they do not exist.
    #[doc = example!("assert_eq!(Tensor::new([1, 2, 3, 4], &cpu)?.narrow(0, -3, 2)?.to_vec::<i32>()?, [2, 3]);")]
    #[track_caller]
    pub fn narrow(&self, dim: impl Int, start: impl Int, length: usize) -> Result<Tensor> {
        op("narrow", self, || {
            let (dim, start) = (self.existing_dim(dim)?, start.to_i64());
            let size = self.dims()[dim];
            let first = if start == size as i64 { size } else { resolve_index(start, size)? };
            ensure!(length <= size - first, Index, "{length} indices from {start} exceed the size {size}");
            Ok(if length == size { self.unchanged() } else { self.region(&Region::range(dim, first, length, 1)) })
        })
    }

    /// The view at one index of `dim`, without that dimension.
    #[doc = example!("assert_eq!(Tensor::new([[1, 2], [3, 4]], &cpu)?.select(1, 0)?.to_vec::<i32>()?, [1, 3]);")]
    #[track_caller]
    pub fn select(&self, dim: impl Int, index: impl Int) -> Result<Tensor> {
        op("select", self, || {
            let dim = self.existing_dim(dim)?;
            Ok(self.region(&Region::index(dim, resolve_index(index.to_i64(), self.dims()[dim])?)))
        })
    }

    /// The views at each index of `dim`.
    #[doc = example!("assert_eq!(Tensor::new([[1, 2], [3, 4]], &cpu)?.unbind(1)?[1].to_vec::<i32>()?, [2, 4]);")]
    #[track_caller]
    pub fn unbind(&self, dim: impl Int) -> Result<Vec<Tensor>> {
        op("unbind", self, || {
            let views = self.iter(dim)?;
            let mut pieces = super::create::host_vec(views.len())?;
            pieces.extend(views);
            Ok(pieces)
        })
    }

    /// Consecutive views of `size` indices along `dim`. The last may be shorter.
    #[doc = example!("assert_eq!(Tensor::new([1, 2, 3, 4, 5], &cpu)?.split(2, 0)?[2].to_vec::<i32>()?, [5]);")]
    #[track_caller]
    pub fn split(&self, size: usize, dim: impl Int) -> Result<Vec<Tensor>> {
        op("split", self, || {
            let length = self.size(dim)?;
            ensure!(size > 0 || length == 0, InvalidArgument, "pieces of size 0 never add up to {length}");
            self.pieces(length.div_ceil(size.max(1)).max(1), size, self.existing_dim(dim)?)
        })
    }

    /// Consecutive views of these sizes along `dim`, which they must add up to.
    #[doc = example!("assert_eq!(Tensor::new([1, 2, 3], &cpu)?.split_with_sizes([1, 2], 0)?[1].to_vec::<i32>()?, [2, 3]);")]
    #[track_caller]
    pub fn split_with_sizes(&self, sizes: impl Ints, dim: impl Int) -> Result<Vec<Tensor>> {
        op("split_with_sizes", self, || {
            let (sizes, length) = (non_negative(&sizes.to_list(), "list of sizes")?, self.size(dim)?);
            let total = sizes.iter().fold(0, |total: usize, &size| total.saturating_add(size));
            ensure!(total == length, Shape, "the sizes {sizes:?} do not add up to {length}");
            let mut end = 0;
            let next = |&size: &usize| {
                end += size;
                self.narrow(dim, end - size, size)
            };
            sizes.iter().map(next).collect()
        })
    }

    /// At most `chunks` consecutive views along `dim`, all of one size but perhaps the last.
    #[doc = example!("assert_eq!(Tensor::new([1, 2, 3, 4, 5], &cpu)?.chunk(2, 0)?[1].to_vec::<i32>()?, [4, 5]);")]
    #[track_caller]
    pub fn chunk(&self, chunks: usize, dim: impl Int) -> Result<Vec<Tensor>> {
        op("chunk", self, || {
            ensure!(chunks > 0, InvalidArgument, "there must be at least one chunk");
            match self.size(dim)? {
                0 => self.pieces(chunks, 0, self.existing_dim(dim)?),
                length => self.split(length.div_ceil(chunks), dim),
            }
        })
    }

    /// Exactly `count` views along `dim`, of which the first are longer by one if it does not divide the size.
    #[doc = example!(
        "let pieces = Tensor::new([1, 2, 3, 4], &cpu)?.tensor_split(3, 0)?;",
        "assert_eq!(pieces.iter().map(Tensor::numel).collect::<Vec<_>>(), [2, 1, 1]);",
    )]
    #[track_caller]
    pub fn tensor_split(&self, count: usize, dim: impl Int) -> Result<Vec<Tensor>> {
        op("tensor_split", self, || {
            ensure!(count > 0, InvalidArgument, "there must be at least one piece");
            let (size, mut cuts) = (self.size(dim)?, super::create::host_vec(count)?);
            cuts.extend((1..count).map(|piece| piece * (size / count) + piece.min(size % count)));
            self.tensor_split_at(cuts, dim)
        })
    }

    /// The views along `dim` before, between and after these indices, each cut as a range of [`s!`](crate::s) is.
    #[doc = example!(
        "assert_eq!(Tensor::new([1, 2, 3, 4], &cpu)?.tensor_split_at([1, -1], 0)?[1].to_vec::<i32>()?, [2, 3]);",
    )]
    #[track_caller]
    pub fn tensor_split_at(&self, indices: impl Ints, dim: impl Int) -> Result<Vec<Tensor>> {
        op("tensor_split_at", self, || {
            let bounds = [&[0], &indices.to_list()[..], &[i64::MAX]].concat();
            bounds.windows(2).map(|pair| self.slice_dim(dim, Slice::range(pair[0], pair[1]))).collect()
        })
    }

    fn pieces(&self, count: usize, size: usize, dim: usize) -> Result<Vec<Tensor>> {
        let mut pieces = super::create::host_vec(count)?;
        for start in (0..count).map(|piece| piece * size) {
            pieces.push(self.narrow(dim, start, size.min(self.dims()[dim] - start))?);
        }
        Ok(pieces)
    }

    pub(crate) fn region(&self, region: &Region) -> Tensor {
        if region.is_whole() {
            return self.unchanged();
        }
        let view = self.value().with_layout(region.apply(self.layout()));
        record_region(view.copied_if_in_the_way().into(), self, region)
    }

    /// The region in memory of its own, so that a write to this tensor stays in place.
    pub(crate) fn copied_region(&self, region: &Region) -> Result<Tensor> {
        let view = self.value().with_layout(region.apply(self.layout()));
        Ok(record_region(view.copied_like(&view.layout)?.into(), self, region))
    }

    /// Puts `part`, broadcast and cast, in place of the region.
    pub(crate) fn write_region(&mut self, region: &Region, part: &Tensor) -> Result<()> {
        self.check_same_device(part)?;
        if self.dtype().is_complex() {
            let part = part.cast(self.dtype())?.view_as_real()?;
            return self.edit_parts(|parts| parts.write_region(region, &part));
        }
        self.check_can_hold(if part.dtype().is_complex() { part.dtype() } else { self.dtype() })?;
        let output = if region.is_whole() { self.output()? } else { self.output_for_part()? };
        part.write_into(ViewMut { layout: &region.apply(output.layout), ..output })?;
        if !is_recording([&*self, part]) {
            return Ok(());
        }
        let region = region.clone();
        record_write(self, part, Retention::Keep, move |grad, [of_target, of_part]| {
            if !of_target {
                return Ok(Some(grad.region(&region)));
            }
            let of_part = of_part.then(|| grad.copied_region(&region)).transpose()?;
            grad.write_region(&region, &Tensor::zeros((), grad.dtype(), grad.device())?)?;
            Ok(of_part)
        });
        Ok(())
    }
}
