//! An operand as the launch code sees it: a tensor's view or scratch memory, alike.

use std::rc::Rc;

use tensor_core::backend::{Class, Layout, PerDim, View, ViewMut};
use tensor_core::{DType, Result};

use crate::Cuda;
use crate::memory::{ALIGNMENT, Allocation, DeviceBuffer};

#[derive(Clone)]
pub(crate) struct Array {
    base: u64,
    pub dtype: DType,
    pub layout: Layout,
    /// Scratch may be dropped as soon as its last kernel is queued: whatever reuses it comes later on the stream.
    scratch: Option<Rc<Allocation>>,
}

impl From<View<'_>> for Array {
    fn from(view: View<'_>) -> Array {
        Array {
            base: DeviceBuffer::address(view.buffer),
            dtype: view.dtype,
            layout: view.layout.clone(),
            scratch: None,
        }
    }
}

impl From<ViewMut<'_>> for Array {
    fn from(view: ViewMut<'_>) -> Array {
        view.as_view().into()
    }
}

impl Array {
    /// Of the first element.
    pub fn address(&self) -> u64 {
        self.base + (self.layout.offset() * self.dtype.size()) as u64
    }

    pub fn dims(&self) -> &[usize] {
        self.layout.dims()
    }

    /// Its sizes, where the interface fixes how many there are.
    pub fn shape<const RANK: usize>(&self) -> [usize; RANK] {
        self.dims().try_into().expect("core passes the rank that the interface states")
    }

    pub fn numel(&self) -> usize {
        self.layout.numel()
    }

    /// The dtype that its values are computed in.
    pub fn wide_dtype(&self) -> DType {
        Class::of(self.dtype).dtype()
    }

    pub fn with_layout(&self, layout: Layout) -> Array {
        Array { base: self.base, dtype: self.dtype, layout, scratch: self.scratch.clone() }
    }

    /// The memory from its first element on, under other sizes and strides.
    pub fn restrided(&self, dims: &[usize], strides: &[usize]) -> Array {
        self.with_layout(Layout::new(dims, strides, self.layout.offset()))
    }

    /// A contiguous array under other sizes.
    pub fn reshaped(&self, dims: &[usize]) -> Array {
        self.restrided(dims, Layout::contiguous(dims).strides())
    }

    /// Its first slice along `dim`, repeated `size` times.
    pub fn repeated(&self, dim: usize, size: usize) -> Array {
        self.with_layout(self.layout.selected(dim, 0).inserted(dim, size, 0))
    }

    /// With a new dimension of stride 0 before `dim`.
    pub fn broadcast(&self, dim: usize, size: usize) -> Array {
        self.with_layout(self.layout.inserted(dim, size, 0))
    }

    pub fn narrowed(&self, dim: usize, start: usize, length: usize) -> Array {
        self.with_layout(self.layout.sliced(dim, start, length, 1))
    }

    /// With dimension `from` moved so that it is dimension `to`.
    pub fn moved(&self, from: usize, to: usize) -> Array {
        let (size, stride) = (self.dims()[from], self.layout.strides()[from]);
        self.with_layout(self.layout.selected(from, 0).inserted(to, size, stride))
    }
}

/// The address of a view's first element.
pub(super) fn address_of(view: impl Into<Array>) -> u64 {
    view.into().address()
}

/// `dims` with another size at `dim`.
pub(super) fn resized(dims: &[usize], dim: usize, size: usize) -> PerDim {
    let mut dims = PerDim::from_slice(dims);
    dims[dim] = size;
    dims
}

impl Cuda {
    /// A contiguous array of stale values.
    pub(super) fn scratch(&self, dtype: DType, dims: &[usize]) -> Result<Array> {
        let bytes = dims.iter().fold(dtype.size(), |bytes, &size| bytes.saturating_mul(size));
        let allocation = self.allocator.allocate(bytes, ALIGNMENT)?;
        Ok(Array {
            base: allocation.address(),
            dtype,
            layout: Layout::contiguous(dims),
            scratch: Some(allocation.into()),
        })
    }

    /// `array` itself, or a contiguous copy.
    pub(super) fn contiguous(&self, array: &Array) -> Result<Array> {
        if array.layout.is_contiguous() {
            return Ok(array.reshaped(array.dims()));
        }
        let copy = self.scratch(array.dtype, array.dims())?;
        self.copy_array(array, &copy)?;
        Ok(copy)
    }
}
