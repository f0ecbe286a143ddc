//! Reading and writing by several index tensors and masks at once.

use super::select::check_mask;
use crate::args::{Arg, resolve_dim, resolve_index};
use crate::backend::{Combine, Layout, OutOfRange};
use crate::call::{Call, op};
use crate::error::{Result, ensure};
use crate::pointwise::pointwise;
use crate::shape::{MAX_RANK, PerDim};
use crate::slicing::Region;
use crate::subscript::Entry;
use crate::{DType, Error, ErrorKind, Int, Operand, Scalar, Shape, Slice, Subscript, Tensor};

/// Subscripts, resolved for one shape: a view, and the tensors that index some of its dimensions.
struct Selection {
    region: Region,
    /// The dimensions of the view that the region lacks.
    new_axes: PerDim,
    /// Each with its dimension of the view, and that one's size.
    indices: Vec<(usize, usize, Tensor)>,
}

impl Selection {
    fn new(subscripts: &[Subscript], tensor: &Tensor) -> Result<Selection> {
        let covered = |Subscript(entry): &Subscript| match entry {
            Entry::NewAxis | Entry::Slice(Slice::ELLIPSIS) => 0,
            Entry::Tensor(mask) if mask.dtype() == DType::Bool => mask.rank(),
            _ => 1,
        };
        let (named, rank) = (subscripts.iter().map(covered).sum::<usize>(), tensor.rank());
        ensure!(named <= rank, Shape, "{named} indices are too many for {rank} dimensions");
        let ellipses = subscripts.iter().filter(|subscript| matches!(subscript.0, Entry::Slice(Slice::ELLIPSIS)));
        ensure!(ellipses.count() <= 1, Shape, "there can be only one `...`");

        let (mut slices, mut new_axes, mut indices) = (Vec::new(), PerDim::new(), Vec::new());
        for Subscript(entry) in subscripts {
            let dim = slices.iter().filter(|slice: &&Slice| !slice.is_index()).count() + new_axes.len();
            let sizes = &tensor.dims()[slices.len()..];
            match entry {
                Entry::Slice(Slice::ELLIPSIS) => slices.extend(vec![Slice::from(..); rank - named]),
                Entry::Slice(slice) => slices.push(*slice),
                Entry::NewAxis => new_axes.push(dim),
                Entry::Tensor(mask) if mask.dtype() == DType::Bool && mask.rank() == 0 => {
                    new_axes.push(dim);
                    indices.push((dim, 1, mask.reshape(1)?.nonzero()?.reshape(-1)?));
                }
                Entry::Tensor(mask) if mask.dtype() == DType::Bool => {
                    ensure!(sizes.starts_with(mask.dims()), Shape, "a mask of {} does not fit {sizes:?}", mask.shape());
                    let columns = mask.nonzero()?.unbind(1)?.into_iter().enumerate();
                    indices.extend(columns.map(|(axis, column)| (dim + axis, sizes[axis], column)));
                    slices.extend(vec![Slice::from(..); mask.rank()]);
                }
                Entry::Tensor(index) => {
                    ensure!(
                        index.dtype().is_integer(),
                        DType,
                        "indices must be integers or bools, not {}",
                        index.dtype()
                    );
                    indices.push((dim, sizes[0], index.clone()));
                    slices.push(Slice::from(..));
                }
            }
        }
        let is_hopeless =
            indices.iter().all(|(.., index)| index.numel() > 0) && indices.iter().any(|(_, size, _)| *size == 0);
        ensure!(!is_hopeless, Index, "every index is out of range for size 0");
        indices.iter().try_for_each(|(.., index)| tensor.check_same_device(index))?;
        ensure!(rank + new_axes.len() <= MAX_RANK, Shape, "the result would have more than {MAX_RANK} dimensions");
        Ok(Selection { region: Region::resolve(&slices, tensor.dims())?, new_axes, indices })
    }

    /// The view's dimensions that come before the indexed ones in the result, and those that come after.
    fn others(&self, rank: usize) -> [PerDim; 2] {
        let dims: PerDim = self.indices.iter().map(|(dim, ..)| *dim).collect();
        let start = dims.first().copied().filter(|first| dims[dims.len() - 1] - first < dims.len()).unwrap_or(0);
        [(0..start).collect(), (start..rank).filter(|dim| !dims.contains(dim)).collect()]
    }

    /// The sum of the indices times their `strides`, or a negative number where one is out of range.
    fn offsets(&self, strides: impl Iterator<Item = usize>, like: &Tensor) -> Result<Tensor> {
        let mut sum = Tensor::zeros((), DType::I64, like.device())?;
        for ((_, size, index), stride) in self.indices.iter().zip(strides) {
            let (size, is_signed) = (Scalar::from(*size), index.dtype().is_signed());
            sum = pointwise([&sum, index], DType::I64, |[sum, index]| {
                let index = if is_signed { index.lt(0.0).select(index + size, index) } else { index };
                index.min(sum).lt(0.0).or(index.ge(size)).select(-1.0, index * Scalar::from(stride) + sum)
            })?;
        }
        Ok(sum)
    }

    /// A kernel saw only the sum, so this finds the index that was out of range.
    fn explained(&self, error: Error) -> Error {
        let check = |(_, size, index): &(usize, usize, Tensor)| {
            let extremes = Tensor::stack(&[index.min()?, index.max()?], 0)?.cast(DType::I64)?.to_vec::<i64>()?;
            extremes.into_iter().try_for_each(|extreme| resolve_index(extreme, *size).map(drop))
        };
        let found = (error.kind() == ErrorKind::Index).then(|| self.indices.iter().try_for_each(check).err());
        found.flatten().unwrap_or(error)
    }

    fn read(&self, tensor: &Tensor) -> Result<Tensor> {
        let view = self.new_axes.iter().try_fold(tensor.region(&self.region), |view, &dim| view.unsqueeze(dim))?;
        if self.indices.is_empty() {
            return Ok(view);
        }
        let ([before, after], count) = (self.others(view.rank()), self.indices.len());
        let order = before.iter().copied().chain(self.indices.iter().map(|(dim, ..)| *dim)).chain(after).collect();
        let (view, start) = (view.permuted(order), before.len());
        let (dims, indexed) = (view.dims(), Layout::contiguous(&view.dims()[start..start + count]));
        let offsets = self.offsets(indexed.strides().iter().copied(), tensor)?;
        let selected = view.flatten(start, start + count - 1)?.index_select(start, &offsets.reshape(-1)?);
        selected
            .map_err(|error| self.explained(error))?
            .reshaped(&[&dims[..start], offsets.dims(), &dims[start + count..]].concat())
    }

    /// The row-major place in `tensor` of each element that [`read`](Self::read) gives.
    fn places(&self, tensor: &Tensor) -> Result<Tensor> {
        let region = self.region.apply(&Layout::contiguous(tensor.dims()));
        let view = self.new_axes.iter().fold(region, |view, &dim| view.inserted(dim, 1, 0));
        let [before, after] = self.others(view.rank());
        let offsets = self.offsets(self.indices.iter().map(|(dim, ..)| view.strides()[*dim]), tensor)?;
        let followed_by = |tensor: Tensor, ones: usize| tensor.reshaped(&[tensor.dims(), &vec![1; ones]].concat());
        let trailing =
            (0..before.len()).rev().map(|count| count + offsets.rank() + after.len()).chain((0..after.len()).rev());
        let mut steps = Tensor::full((), view.offset(), DType::I64, tensor.device())?;
        for (&dim, ones) in before.iter().chain(&after).zip(trailing) {
            let along = Tensor::positions(view.dims()[dim], tensor.device())?.mul(view.strides()[dim])?;
            steps = steps.add(followed_by(along, ones)?)?;
        }
        pointwise([&followed_by(offsets.clone(), after.len())?, &steps], DType::I64, |[offset, steps]| {
            offset.lt(0.0).select(offset, offset + steps)
        })
    }

    fn write(&self, target: &mut Tensor, value: Arg<'_>, combine: Combine) -> Result<()> {
        let (places, shape) = (self.places(target)?, target.shape().clone());
        let mut values = match target.storable(value)? {
            Arg::Scalar(value) => Tensor::full((), value, target.dtype(), target.device())?,
            Arg::Tensor(values) => values.cast(target.dtype())?,
        };
        target.check_same_device(&values)?;
        while values.rank() > places.rank() && values.dims()[0] == 1 {
            values = values.squeeze(0)?;
        }
        let (values, places) = (values.expanded(places.dims())?.reshape(-1)?, places.reshape(-1)?);
        let scatter = |flat: &mut Tensor| flat.scatter_in_place(0, &places, &values, combine, OutOfRange::Fail);
        target
            .edit_through(|target| target.reshape(-1), scatter, |flat| flat.reshaped(&shape))
            .map_err(|error| self.explained(error))
    }
}

impl Tensor {
    /// Python's `self[subscripts]`, written with [`idx!`](crate::idx). Without tensors among them it is a view.
    #[doc = example!(
        "let x = Tensor::new([[1, 2], [3, 4]], &cpu)?;",
        "assert_eq!(x.index(idx![.., Tensor::new([-1], &cpu)?])?.to_vec::<i32>()?, [2, 4]);",
    )]
    #[track_caller]
    pub fn index(&self, subscripts: impl AsRef<[Subscript]>) -> Result<Tensor> {
        op("index", self, || Selection::new(subscripts.as_ref(), self)?.read(self))
    }

    /// Python's `self[subscripts] = value`, where the value broadcasts. Of several values for one place, one wins.
    #[doc = example!(
        "let mut x = Tensor::new([1, -2, 3], &cpu)?;",
        "x.index_put_(idx![x.lt(0)?], 0)?;",
        "assert_eq!(x.to_vec::<i32>()?, [1, 0, 3]);",
    )]
    #[track_caller]
    pub fn index_put_(&mut self, subscripts: impl AsRef<[Subscript]>, value: impl Operand) -> Result<()> {
        self.write_at("index_put_", subscripts.as_ref(), value.to_arg(), Combine::Assign)
    }

    /// The same, but each value is added, also where places repeat: PyTorch's `index_put_` with `accumulate`.
    #[doc = example!(
        "let mut x = Tensor::new([0, 0], &cpu)?;",
        "x.index_accumulate_(idx![Tensor::new([1, 1], &cpu)?], 5)?;",
        "assert_eq!(x.to_vec::<i32>()?, [0, 10]);",
    )]
    #[track_caller]
    pub fn index_accumulate_(&mut self, subscripts: impl AsRef<[Subscript]>, value: impl Operand) -> Result<()> {
        self.write_at("index_accumulate_", subscripts.as_ref(), value.to_arg(), Combine::Add)
    }

    #[track_caller]
    fn write_at(
        &mut self,
        name: &'static str,
        subscripts: &[Subscript],
        value: Arg<'_>,
        combine: Combine,
    ) -> Result<()> {
        let call = Call::enter(name);
        let result = Selection::new(subscripts, self).and_then(|selection| selection.write(self, value, combine));
        call.finish(result, &(&*self, value))
    }

    /// [`gather`](Tensor::gather) in which the other dimensions broadcast, and negative indices count from the end.
    #[doc = example!(
        "assert_eq!(Tensor::new([[1, 2], [3, 4]], &cpu)?.take_along_dim(&Tensor::new([[-1]], &cpu)?, 1)?.to_vec::<i32>()?, [2, 4]);",
    )]
    #[track_caller]
    pub fn take_along_dim(&self, indices: &Tensor, dim: impl Int) -> Result<Tensor> {
        op("take_along_dim", (self, indices), || {
            ensure!(indices.rank() == self.rank(), Shape, "the indices must have as many dimensions as the tensor");
            ensure!(indices.dtype().is_integer(), DType, "indices must be integers, not {}", indices.dtype());
            let (dim, source, index) = (resolve_dim(dim, self.rank())?, self.at_least_1d()?, indices.at_least_1d()?);
            let with_size = |dims: &[usize], size| Shape::from(&[&dims[..dim], &[size], &dims[dim + 1..]].concat()[..]);
            let (others, size) =
                (with_size(source.dims(), 1).broadcast(&with_size(index.dims(), 1))?, Scalar::from(source.dims()[dim]));
            let wrapped = pointwise([&index], DType::I64, |[index]| {
                index.lt(0.0).and((index + size).ge(0.0)).select(index + size, index)
            })?;
            let taken = source
                .expanded(&with_size(&others, source.dims()[dim]))?
                .gather(dim, &wrapped.expanded(&with_size(&others, index.dims()[dim]))?)?;
            if self.rank() == 0 { taken.reshape(()) } else { Ok(taken) }
        })
    }

    /// A copy in which the elements where `mask` holds are those of `source`, in row-major order. The mask and this
    /// tensor broadcast, and the source may have more elements than are needed.
    #[doc = example!(
        "let mask = Tensor::new([true, false, true], &cpu)?;",
        "assert_eq!(Tensor::new([0, 0, 0], &cpu)?.masked_scatter(&mask, &Tensor::new([7, 8, 9], &cpu)?)?.to_vec::<i32>()?, [7, 0, 8]);",
    )]
    #[track_caller]
    pub fn masked_scatter(&self, mask: &Tensor, source: &Tensor) -> Result<Tensor> {
        op("masked_scatter", (self, mask, source), || {
            check_mask(mask)?;
            let (shape, [target, source]) =
                (self.shape().broadcast(mask.dims())?, crate::autocast::promoted([self, source])?);
            target.check_same_kind(&source)?;
            let counts = mask.expanded(&shape)?.reshape(-1)?.cumsum(0)?;
            counts
                .slice(crate::s![-1..])?
                .le(source.numel())?
                .require("the source must have an element for each place in the mask")?;
            // A zero in front makes the counts indices, even into an empty source.
            let values = source.reshape(-1)?.pad([1, 0], 0)?.index_select(0, &counts.clamp_max(source.numel())?)?;
            mask.where_cond(values.reshaped(&shape)?, target)
        })
    }
}
