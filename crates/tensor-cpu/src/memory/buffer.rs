//! The three kinds of buffer: tiny, pooled and adopted.

use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use bytemuck::Pod;
use tensor_core::backend::{Buffer, HostMemory, Layout, View, ViewMut};
use tensor_core::{DType, Result};

use super::Pool;
use super::block::Block;

/// Holds its bytes itself, so that it costs the one small allocation that any buffer does.
pub(super) struct Tiny<const WORDS: usize> {
    words: [u64; WORDS],
    length: usize,
}

impl<const WORDS: usize> Tiny<WORDS> {
    pub const CAPACITY: usize = WORDS * 8;

    #[inline]
    pub fn new(length: usize) -> Self {
        Tiny { words: [0; WORDS], length }
    }
}

impl<const WORDS: usize> Buffer for Tiny<WORDS> {
    fn byte_len(&self) -> usize {
        self.length
    }

    fn host_bytes(&self) -> Option<&[u8]> {
        bytemuck::cast_slice(&self.words).get(..self.length)
    }

    fn host_bytes_mut(&mut self) -> Option<&mut [u8]> {
        bytemuck::cast_slice_mut(&mut self.words).get_mut(..self.length)
    }
}

/// Elements with stale values, aligned to 64 bytes, whose memory goes back to the pool.
pub(crate) struct Pooled<T> {
    /// Missing only while it is dropped.
    block: Option<Block>,
    bytes: usize,
    pool: Arc<Pool>,
    element: PhantomData<T>,
}

impl<T: Pod> Pooled<T> {
    #[inline]
    pub(super) fn new(pool: &Arc<Pool>, length: usize) -> Result<Self> {
        let bytes = length.saturating_mul(size_of::<T>());
        Ok(Pooled::holding(pool, pool.take(bytes)?, bytes))
    }

    #[inline]
    pub(super) fn holding(pool: &Arc<Pool>, block: Block, bytes: usize) -> Self {
        #[cfg(sanitized)]
        super::sanitizer::forbid(&block.bytes()[bytes..]);
        Pooled { block: Some(block), bytes, pool: Arc::clone(pool), element: PhantomData }
    }
}

impl<T: Pod + Send + Sync> Pooled<T> {
    pub fn view<'a>(&'a self, dtype: DType, layout: &'a Layout) -> View<'a> {
        View { buffer: self, dtype, layout }
    }

    pub fn view_mut<'a>(&'a mut self, dtype: DType, layout: &'a Layout) -> ViewMut<'a> {
        ViewMut { buffer: self, dtype, layout }
    }
}

impl<T: Pod> Deref for Pooled<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        self.block.as_ref().map_or(&[], |block| bytemuck::cast_slice(&block.bytes()[..self.bytes]))
    }
}

impl<T: Pod> DerefMut for Pooled<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [T] {
        self.block.as_mut().map_or(&mut [], |block| bytemuck::cast_slice_mut(&mut block.bytes_mut()[..self.bytes]))
    }
}

impl<T> Drop for Pooled<T> {
    fn drop(&mut self) {
        if let Some(block) = self.block.take() {
            #[cfg(sanitized)]
            super::sanitizer::allow(block.bytes());
            self.pool.give_back(block);
        }
    }
}

impl<T: Pod + Send + Sync> Buffer for Pooled<T> {
    fn byte_len(&self) -> usize {
        self.bytes
    }

    fn host_bytes(&self) -> Option<&[u8]> {
        Some(bytemuck::cast_slice(self))
    }

    fn host_bytes_mut(&mut self) -> Option<&mut [u8]> {
        Some(bytemuck::cast_slice_mut(self))
    }
}

/// Memory that its owner handed over.
pub(super) struct Adopted {
    memory: Box<dyn HostMemory>,
    writable: bool,
}

impl Adopted {
    pub fn new(mut memory: Box<dyn HostMemory>) -> Adopted {
        Adopted { writable: memory.bytes_mut().is_some(), memory }
    }
}

impl Buffer for Adopted {
    fn byte_len(&self) -> usize {
        self.memory.bytes().len()
    }

    fn host_bytes(&self) -> Option<&[u8]> {
        Some(self.memory.bytes())
    }

    fn host_bytes_mut(&mut self) -> Option<&mut [u8]> {
        self.memory.bytes_mut()
    }

    fn is_writable(&self) -> bool {
        self.writable
    }
}
