//! The elements of a stored tensor, which are in the model's file or in one beside it.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::fs::File;
use std::path::{Component, Path, PathBuf};

use bytemuck::Pod;
use tensor_core::{DType, Device, Result, Tensor, f16};

use super::TensorProto;
use super::wire::{Wire, zeros};
use crate::error::{bail, brief, ensure, error};
use crate::run::Host;

const UINT4: i64 = 21;
const INT4: i64 = 22;

/// The dtype with this number in `TensorProto.DataType`.
pub fn dtype_of(data_type: i64) -> Result<DType> {
    let name = match data_type {
        1 => return Ok(DType::F32),
        2 => return Ok(DType::U8),
        3 => return Ok(DType::I8),
        4 => return Ok(DType::U16),
        5 => return Ok(DType::I16),
        6 => return Ok(DType::I32),
        7 => return Ok(DType::I64),
        9 => return Ok(DType::Bool),
        10 => return Ok(DType::F16),
        11 => return Ok(DType::F64),
        12 => return Ok(DType::U32),
        13 => return Ok(DType::U64),
        16 => return Ok(DType::BF16),
        8 => "strings",
        14 | 15 => "complex numbers",
        17..=20 | 24 => "8-bit floats",
        UINT4 | INT4 => "4-bit integers",
        23 => "4-bit floats",
        25 | 26 => "2-bit integers",
        _ => bail!(Unsupported, "tensors of data type {data_type}"),
    };
    bail!(Unsupported, "tensors of {name}")
}

impl TensorProto {
    pub fn has_four_bits(&self) -> bool {
        matches!(self.data_type, UINT4 | INT4)
    }

    /// The dtype that it is read as. 4-bit integers are widened.
    pub fn dtype(&self) -> Result<DType> {
        match self.data_type {
            UINT4 => Ok(DType::U8),
            INT4 => Ok(DType::I8),
            other => dtype_of(other),
        }
    }

    pub fn shape(&self) -> Result<Vec<usize>> {
        let sizes: Result<Vec<usize>, _> = self.dims.iter().map(|&size| usize::try_from(size)).collect();
        let fits = |sizes: &Vec<usize>| {
            // As bytes too, whatever the dtype.
            sizes.iter().try_fold(size_of::<f64>(), |bytes, &size| bytes.checked_mul(size.max(1))).is_some()
        };
        let shape = || brief(format_args!("{:?}", self.dims));
        sizes.ok().filter(fits).ok_or_else(|| error!(Format, "no tensor has the shape {}", shape()))
    }
}

/// Where tensors are read from.
pub struct Source<'a> {
    model: Wire<'a>,
    /// None for a model that came as bytes.
    folder: Option<PathBuf>,
    external: HashMap<String, Wire<'static>>,
    /// The bytes that have been read from each external file, by its true path.
    read_from: HashMap<PathBuf, u64>,
}

impl<'a> Source<'a> {
    pub(super) fn new(model: Wire<'a>, folder: Option<&Path>) -> Source<'a> {
        Source { model, folder: folder.map(Path::to_owned), external: HashMap::new(), read_from: HashMap::new() }
    }

    pub fn tensor(&mut self, stored: &TensorProto, device: &Device) -> Result<Tensor> {
        // The CPU keeps a `Vec` as it is, so the dtypes of large weights are read without a copy.
        match (stored.dtype()?, stored.shape()?) {
            (DType::F32, shape) => Tensor::from_vec::<f32>(self.elements(stored)?, shape, device),
            (DType::F16, shape) => Tensor::from_vec::<f16>(self.elements(stored)?, shape, device),
            (DType::U8, shape) => Tensor::from_vec(self.bytes(stored)?, shape, device),
            (dtype, shape) => Tensor::from_bytes(&self.bytes(stored)?, shape, dtype, device),
        }
    }

    /// None if it is too large to be kept on the host.
    pub fn host(&mut self, stored: &TensorProto) -> Result<Option<Host>> {
        if Host::can_hold(&stored.shape()?, stored.dtype()?) { self.small(stored) } else { Ok(None) }
    }

    /// The same for an attribute, which is never computed with, and so may be of `u64`.
    pub fn small(&mut self, stored: &TensorProto) -> Result<Option<Host>> {
        let (dims, dtype) = (stored.shape()?, stored.dtype()?);
        if !Host::can_hold(&dims, DType::I64) {
            return Ok(None);
        }
        Ok(Host::from_bytes(&self.bytes(stored)?, &dims, dtype))
    }

    /// As they are stored, but in the machine's byte order. `T` is `u8` or of the dtype's size. Nothing is allocated
    /// for a size that the file does not back.
    fn elements<T: Pod>(&mut self, stored: &TensorProto) -> Result<Vec<T>> {
        let (count, width) = (stored.shape()?.iter().product::<usize>(), stored.dtype()?.size());
        let length = if stored.has_four_bits() { count.div_ceil(2) } else { count * width } as u64;
        let check = |found: u64| {
            ensure!(found == length, Format, "its shape takes {length} bytes, but it has {found}");
            Ok(())
        };
        let mut elements = if stored.is_external {
            let number = |key: &str| {
                let parse = |text: &String| text.parse().map_err(|_| error!(Format, "its {key} is `{}`", brief(text)));
                stored.external.get(key).map(parse).transpose()
            };
            number("length")?.map_or(Ok(()), check)?;
            self.external(stored, number("offset")?.unwrap_or(0), length)?
        } else if let Some(span) = &stored.raw {
            check(span.end - span.start)?;
            self.model.bytes(span.clone())?
        } else if stored.ints.is_empty() {
            check(stored.floats.len() as u64)?;
            bytemuck::pod_collect_to_vec(&stored.floats)
        } else {
            check((stored.ints.len() * width) as u64)?;
            let bytes = stored.ints.iter().flat_map(|value| value.to_le_bytes().into_iter().take(width));
            bytemuck::pod_collect_to_vec(&bytes.collect::<Vec<_>>())
        };
        if cfg!(target_endian = "big") {
            bytemuck::cast_slice_mut(&mut elements).chunks_exact_mut(width).for_each(<[u8]>::reverse);
        }
        Ok(elements)
    }

    /// With a byte for each 4-bit integer.
    fn bytes(&mut self, stored: &TensorProto) -> Result<Vec<u8>> {
        let bytes: Vec<u8> = self.elements(stored)?;
        if !stored.has_four_bits() {
            return Ok(bytes);
        }
        let mut widened: Vec<u8> = zeros(stored.shape()?.iter().product::<usize>() as u64)?;
        for (index, element) in widened.iter_mut().enumerate() {
            let high = bytes[index / 2] << (4 - index % 2 * 4);
            *element = if stored.data_type == INT4 { (high as i8 >> 4) as u8 } else { high >> 4 };
        }
        Ok(widened)
    }

    fn external<T: Pod>(&mut self, stored: &TensorProto, offset: u64, length: u64) -> Result<Vec<T>> {
        /// Some exporters write a file for each tensor, and a process may have only 256 open.
        const OPEN_FILES: usize = 16;
        let Some(location) = stored.external.get("location") else {
            bail!(Format, "its external data has no location")
        };
        let Some(folder) = &self.folder else {
            bail!(InvalidArgument, "its data is in the file `{}`, so load the model by its path", brief(location))
        };
        if self.external.len() > OPEN_FILES {
            self.external.clear();
        }
        let file = match self.external.entry(location.clone()) {
            Entry::Occupied(open) => open.into_mut(),
            Entry::Vacant(place) => {
                let file = open_inside(folder, Path::new(location));
                place.insert(file.map_err(|error| error.context(format_args!("`{}`", brief(location))))?)
            }
        };
        let (size, end) = (file.length(), offset.saturating_add(length));
        ensure!(end <= size, Format, "it ends at byte {end} of `{}`, which has {size}", brief(location));
        let (read, limit) =
            (self.read_from.entry(folder.join(location).canonicalize()?).or_default(), crate::limits::REREADS);
        *read += length;
        ensure!(*read / limit <= size, Format, "the tensors in `{}` take over {limit} times its size", brief(location));
        file.bytes(offset..end)
    }
}

/// Opens a file in `folder` or below it. A link may not lead out either, except to where Hugging Face's cache has it.
fn open_inside(folder: &Path, location: &Path) -> Result<Wire<'static>> {
    const OUTSIDE: &str = "external data may not lie outside the model's folder";
    let is_plain = location.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
    ensure!(is_plain, Format, "{OUTSIDE}");
    let folder = folder.canonicalize()?;
    let path = folder.join(location).canonicalize()?;
    // There every file of `REPOSITORY/snapshots/REVISION/` is a link into `REPOSITORY/blobs/`.
    let mut snapshots = folder.ancestors().skip(1).filter(|ancestor| ancestor.ends_with("snapshots"));
    let is_blob = snapshots.any(|snapshots| path.parent() == Some(&snapshots.with_file_name("blobs")));
    ensure!(path.starts_with(&folder) || is_blob, Format, "{OUTSIDE}");
    ensure!(path.is_file(), Format, "external data must be a regular file");
    Wire::new(File::open(path)?)
}
