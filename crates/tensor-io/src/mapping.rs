//! Files mapped into memory: the crate's only unsafe code.

use std::fs::File;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use memmap2::Mmap;
use tensor_core::internal::{HostMemory, from_host_memory};
use tensor_core::{Device, Result, Tensor};

use crate::input::Input;
use crate::{Reader, TensorInfo};

impl Reader<'static> {
    /// As [`open`](Reader::open), but CPU tensors from safetensors, GGUF and NPY files use the file's pages, without a copy.
    ///
    /// Writing to such a tensor copies it first. Bools, big-endian and misaligned data, and other formats are copied.
    /// So are quantized tensors, which a device lays out for its own kernels.
    ///
    /// # Safety
    ///
    /// Nothing may write to or shorten the file, or its shards, while the reader or a tensor from it lives. Deleting or
    /// replacing it is fine, and [`save`](crate::save) only replaces (which Windows refuses while the file is mapped).
    pub unsafe fn map(path: impl AsRef<Path>) -> Result<Reader<'static>> {
        Reader::from_path(path.as_ref(), &|path| {
            // SAFETY: the caller promises that the file stays as it is.
            let file = Arc::new(unsafe { Mmap::map(&File::open(path)?) }?);
            Ok(Input::mapped(Mapping { range: 0..file.len(), file }))
        })
    }
}

/// A part of a mapped file, which keeps all of it mapped.
pub struct Mapping {
    file: Arc<Mmap>,
    range: Range<usize>,
}

impl Mapping {
    pub fn tensor_at(&self, offset: u64, info: &TensorInfo, device: &Device) -> Result<Tensor> {
        let start = self.range.start + offset as usize;
        let part = Mapping { file: self.file.clone(), range: start..start + info.byte_len() };
        from_host_memory(Box::new(part), info.shape(), info.dtype(), device)
    }
}

impl AsRef<[u8]> for Mapping {
    fn as_ref(&self) -> &[u8] {
        &self.file[self.range.clone()]
    }
}

impl HostMemory for Mapping {
    fn bytes(&self) -> &[u8] {
        self.as_ref()
    }

    fn bytes_mut(&mut self) -> Option<&mut [u8]> {
        None
    }
}
