//! What a file holds, and the interface through which every format yields it.

use std::collections::BTreeMap;

use indexmap::IndexMap;
use tensor_core::internal::{bail, ensure};
use tensor_core::{DType, Device, Error, ErrorKind, Quantization, Result, Shape, Tensor};

use crate::{gguf, host, limits};

/// The dtype and shape of a tensor in a file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TensorInfo {
    dtype: DType,
    shape: Shape,
    quantization: Option<Quantization>,
}

impl TensorInfo {
    /// Checks sizes that come from a file, so that no later arithmetic on them overflows.
    pub(crate) fn new(dtype: DType, dims: &[usize]) -> Result<TensorInfo> {
        let rank = dims.len();
        ensure!(rank <= limits::RANK, Format, "{rank} dimensions are over the limit of {}", limits::RANK);
        let bytes = dims.iter().try_fold(dtype.size(), |bytes, &size| bytes.checked_mul(size.max(1)));
        ensure!(bytes.is_some_and(|bytes| bytes <= isize::MAX as usize), Format, "the shape {dims:?} overflows");
        Ok(TensorInfo { dtype, shape: dims.into(), quantization: None })
    }

    pub(crate) fn quantized(quantization: Quantization, dims: &[usize]) -> Result<TensorInfo> {
        let (columns, block) = (dims.last().copied().unwrap_or(1), quantization.block_size());
        ensure!(columns.is_multiple_of(block), Format, "a row of {columns} is no multiple of {quantization}'s {block}");
        Ok(TensorInfo { quantization: Some(quantization), ..TensorInfo::new(DType::F32, dims)? })
    }

    /// How the elements are stored, if they are quantized. Their dtype is then `f32`.
    pub fn quantization(&self) -> Option<Quantization> {
        self.quantization
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The size of each dimension.
    pub fn shape(&self) -> &Shape {
        &self.shape
    }

    /// The bytes that the elements take.
    pub fn byte_len(&self) -> usize {
        match self.quantization {
            Some(quantization) => self.shape.numel() / quantization.block_size() * quantization.block_bytes(),
            None => self.shape.numel() * self.dtype.size(),
        }
    }
}

#[derive(Default)]
pub struct Catalog {
    pub tensors: IndexMap<String, TensorInfo>,
    /// Entries that cannot be loaded, with the reason. They do not keep the others from being read by name.
    pub unreadable: IndexMap<String, Error>,
    pub metadata: BTreeMap<String, String>,
    pub gguf_metadata: Option<gguf::Metadata>,
}

impl Catalog {
    /// For our own formats, where a name that is taken means damage.
    pub fn add(&mut self, name: String, info: TensorInfo) -> Result<()> {
        if self.tensors.contains_key(&name) {
            bail!(Format, "duplicate name: two tensors are called {name:?}");
        }
        host::check_room_in_loop(self.tensors.len())?;
        self.tensors.try_reserve(1).map_err(host::out_of_memory)?;
        self.tensors.insert(name, info);
        Ok(())
    }
}

/// The entries of another program's file as they are found, each with its `Place` or the reason that it is unreadable.
/// What is wrong with one entry is kept with it, so that it hides no other.
pub struct Entries<Place> {
    found: IndexMap<String, Result<(TensorInfo, Place)>>,
    pub metadata: BTreeMap<String, String>,
}

impl<Place> Default for Entries<Place> {
    fn default() -> Self {
        Entries { found: IndexMap::new(), metadata: BTreeMap::new() }
    }
}

impl<Place> Entries<Place> {
    /// Fails only for what is not the entry's fault: the disk or the memory.
    pub fn add(&mut self, name: String, entry: Result<(TensorInfo, Place)>) -> Result<()> {
        let entry = match entry {
            Err(error) if matches!(error.kind(), ErrorKind::Io | ErrorKind::OutOfMemory) => return Err(error),
            _ if self.contains(&name) => Err(Error::new(ErrorKind::Format, "duplicate name: two tensors have it")),
            entry => entry,
        };
        host::check_room_in_loop(self.found.len())?;
        self.found.try_reserve(1).map_err(host::out_of_memory)?;
        self.found.insert(name, entry);
        Ok(())
    }

    pub fn contains(&self, name: &str) -> bool {
        self.found.contains_key(name)
    }

    pub fn is_empty(&self) -> bool {
        self.found.is_empty()
    }

    pub fn open<'a>(
        self,
        fetch: impl Fn(&Place, Request<'_>) -> Result<Tensor> + Send + Sync + 'a,
    ) -> Result<Opened<'a>>
    where
        Place: Send + Sync + 'a,
    {
        let mut catalog = Catalog { metadata: self.metadata, ..Catalog::default() };
        let readable = self.found.values().flatten().count();
        let mut places = host::with_capacity(readable)?;
        catalog.tensors.try_reserve_exact(readable).map_err(host::out_of_memory)?;
        catalog.unreadable.try_reserve_exact(self.found.len() - readable).map_err(host::out_of_memory)?;
        for (name, entry) in self.found {
            match entry {
                Ok((info, place)) => {
                    catalog.tensors.insert(name, info);
                    places.push(place);
                }
                Err(reason) => _ = catalog.unreadable.insert(name, reason),
            }
        }
        Ok(Opened::new(catalog, move |index, request| fetch(&places[index], request)))
    }
}

/// What is asked of a format.
#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub info: &'a TensorInfo,
    pub device: &'a Device,
    /// The dtype that is wanted in the end. A format converts to it only if that saves memory.
    pub dtype: DType,
}

/// Reads the tensor at a position in [`Catalog::tensors`].
pub type Fetch<'a> = Box<dyn Fn(usize, Request<'_>) -> Result<Tensor> + Send + Sync + 'a>;

/// A file whose headers have been read and checked.
pub struct Opened<'a> {
    pub catalog: Catalog,
    pub fetch: Fetch<'a>,
}

impl<'a> Opened<'a> {
    pub fn new(
        catalog: Catalog,
        fetch: impl Fn(usize, Request<'_>) -> Result<Tensor> + Send + Sync + 'a,
    ) -> Opened<'a> {
        Opened { catalog, fetch: Box::new(fetch) }
    }
}

/// Names the tensor that an error is about, if it has a name.
pub fn in_tensor(name: &str) -> impl Fn(Error) -> Error {
    move |error| if name.is_empty() { error } else { error.context(format_args!("tensor {name:?}")) }
}
