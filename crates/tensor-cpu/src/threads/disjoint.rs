//! An output that several tasks write, each its own part.

#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::ops::Range;

/// A mutable slice that tasks share, on the promise that no two of them touch the same element.
pub(crate) struct Disjoint<'a, T> {
    start: *mut T,
    length: usize,
    borrow: PhantomData<&'a mut [T]>,
}

// SAFETY: it hands out each element to one thread at a time, which only needs `T: Send`.
unsafe impl<T: Send> Sync for Disjoint<'_, T> {}

impl<'a, T> Disjoint<'a, T> {
    #[inline]
    pub fn new(data: &'a mut [T]) -> Self {
        Disjoint { start: data.as_mut_ptr(), length: data.len(), borrow: PhantomData }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.length
    }

    /// For writes that are not consecutive. They are bound by the same promise.
    #[inline]
    pub fn as_ptr(&self) -> *mut T {
        self.start
    }

    /// Panics if `range` is out of bounds.
    ///
    /// # Safety
    ///
    /// Nothing else may touch `range` while the result lives.
    #[inline]
    #[allow(clippy::mut_from_ref, reason = "the caller vouches for exclusiveness")]
    pub unsafe fn slice(&self, range: Range<usize>) -> &mut [T] {
        assert!(range.start <= range.end && range.end <= self.length);
        // SAFETY: the range lies in the borrowed slice, and the caller has it to itself.
        unsafe { std::slice::from_raw_parts_mut(self.start.add(range.start), range.len()) }
    }
}
