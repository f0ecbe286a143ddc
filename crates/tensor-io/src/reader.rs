//! An open file of any format: its listing, and its tensors on demand.

use std::collections::BTreeMap;
use std::fmt;
use std::fs::File;
use std::io::{Read, Seek};
use std::path::{Path, PathBuf};

use tensor_core::internal::{bail, ensure};
use tensor_core::{DType, Device, Error, ErrorKind, Quantization, Result, StateDict, Tensor};

use crate::catalog::{Opened, Request, in_tensor};
use crate::detect::{self, Content};
use crate::disk::Tracked;
use crate::input::Input;
use crate::{GgufValue, TensorInfo, gguf, host, parallel, shards};

/// Less than this is read before a thread has started.
const BYTES_PER_THREAD: usize = 1 << 20;

/// Each attempt but the last means that a save replaced the set, which takes longer than reading it.
const MOST_ATTEMPTS: usize = 1000;

/// What a tensor in a dict takes beside its elements.
const BYTES_PER_HANDLE: usize = 512;

/// Opens a path, for reading or by mapping it.
pub type Opener<'a> = &'a dyn Fn(&Path) -> Result<Input<'static>>;

/// A file whose names, dtypes and shapes are known, and whose data is read when asked for.
///
/// Opening reads only headers, except in the text formats, which are parsed whole. Threads can share a reader.
///
/// ```
/// # use tensor_core::{DType, StateDict, Tensor};
/// # use tensor_io::{Format, Reader};
/// # let cpu = tensor_cpu::device();
/// # let dict = StateDict::from_iter([("weight", Tensor::ones([2, 3], DType::F32, &cpu)?)]);
/// # let file = std::io::Cursor::new(tensor_io::to_bytes(&dict, Format::Npz)?);
/// let reader = Reader::new(file)?;
/// for (name, info) in reader.tensors() {
///     println!("{name}: {}{}", info.dtype(), info.shape());
/// }
/// assert_eq!(reader.read("weight", &cpu)?.dims(), [2, 3]);
/// # Ok::<(), tensor_core::Error>(())
/// ```
pub struct Reader<'a> {
    path: Option<PathBuf>,
    opened: Opened<'a>,
    /// The index of a set with more shards than stay open. They are the set's only while it is in place.
    index: Option<Tracked>,
}

impl Reader<'static> {
    /// Opens a file, all the shards of an `*.index.json`, or all the parts of a split GGUF file by its first.
    pub fn open(path: impl AsRef<Path>) -> Result<Reader<'static>> {
        Reader::from_path(path.as_ref(), &Input::open)
    }

    pub(crate) fn from_path(path: &Path, opener: Opener<'_>) -> Result<Reader<'static>> {
        let reader = (0..MOST_ATTEMPTS).find_map(|_| Reader::try_open(path, opener).transpose());
        reader.unwrap_or_else(|| Err(replaced())).map_err(|error| error.context(path.display()))
    }

    /// `None` if a save replaced the index while its shards were being opened.
    fn try_open(path: &Path, opener: Opener<'_>) -> Result<Option<Reader<'static>>> {
        // Opening a pipe twice would lose its data.
        let tracked = if path.is_file() { Some(Tracked::new(File::open(path)?, path)?) } else { None };
        let index = match detect::open_named(opener(path)?, path)? {
            Content::Tensors(opened) => return Ok(Some(Reader { path: Some(path.into()), opened, index: None })),
            Content::Split(first) => {
                let opened = gguf::read::open_split(first, path, opener)?;
                return Ok(Some(Reader { path: Some(path.into()), opened, index: None }));
            }
            Content::Index(index) => index,
        };
        let set = shards::read::open(&index, path, opener);
        if is_replaced(&tracked)? {
            return Ok(None);
        }
        let (opened, some_are_closed) = set?;
        Ok(Some(Reader { path: Some(path.into()), opened, index: tracked.filter(|_| some_are_closed) }))
    }

    /// Opens and reads, and starts again if a save takes the shards away.
    pub(crate) fn load(path: &Path, device: &Device) -> Result<StateDict> {
        for _ in 0..MOST_ATTEMPTS {
            let reader = Reader::open(path)?;
            match reader.read_all(device) {
                Err(_) if is_replaced(&reader.index).unwrap_or(false) => {}
                outcome => return outcome,
            }
        }
        Err(replaced().context(path.display()))
    }
}

impl<'a> Reader<'a> {
    /// Opens a source that holds a file, from its first byte to its last. For memory, pass a [`std::io::Cursor`].
    pub fn new(source: impl Read + Seek + Send + 'a) -> Result<Reader<'a>> {
        Reader::from_input(Input::seekable(source)?)
    }

    pub(crate) fn from_input(input: Input<'a>) -> Result<Reader<'a>> {
        match detect::open(input)? {
            Content::Tensors(opened) => Ok(Reader { path: None, opened, index: None }),
            Content::Index(_) => bail!(Unsupported, "an index of shards can be opened only by its path"),
            Content::Split(_) => bail!(Unsupported, "a split GGUF file can be opened only by its path"),
        }
    }

    /// The tensors that can be read, in the file's order.
    pub fn tensors(&self) -> impl ExactSizeIterator<Item = (&str, &TensorInfo)> {
        self.opened.catalog.tensors.iter().map(|(name, info)| (name.as_str(), info))
    }

    /// The entries that cannot be read, such as an array of strings among numeric ones, each with the reason.
    pub fn unreadable(&self) -> impl ExactSizeIterator<Item = (&str, &Error)> {
        self.opened.catalog.unreadable.iter().map(|(name, reason)| (name.as_str(), reason))
    }

    /// The file's metadata, which is empty if its format has none. Of GGUF's values, these are the strings.
    pub fn metadata(&self) -> &BTreeMap<String, String> {
        &self.opened.catalog.metadata
    }

    /// All the metadata of a GGUF file, with its types. `None` for other formats.
    pub fn gguf_metadata(&self) -> Option<&BTreeMap<String, GgufValue>> {
        self.opened.catalog.gguf_metadata.as_ref()
    }

    /// Reads one tensor, and nothing of the others.
    pub fn read(&self, name: &str, device: &Device) -> Result<Tensor> {
        let (index, _) = self.find(name).map_err(|error| self.in_file(error))?;
        self.fetch(index, None, device)
    }

    /// Reads one tensor and casts it. From safetensors, GGUF and NPY it converts piece by piece, so that it needs little
    /// memory beside the result.
    pub fn read_as(&self, name: &str, dtype: DType, device: &Device) -> Result<Tensor> {
        let (index, _) = self.find(name).map_err(|error| self.in_file(error))?;
        self.fetch(index, Some(dtype), device)
    }

    /// Reads one tensor and [quantizes](Tensor::quantize) it, as an `f32` tensor. The halves of a GGUF file become
    /// [`Quantization::F16`] or [`BF16`](Quantization::BF16) without a second copy.
    pub fn read_quantized(&self, name: &str, quantization: Quantization, device: &Device) -> Result<Tensor> {
        let (index, info) = self.find(name).map_err(|error| self.in_file(error))?;
        let is_direct = self.gguf_metadata().is_some()
            && matches!(
                (info.dtype(), quantization),
                (DType::F16, Quantization::F16) | (DType::BF16, Quantization::BF16)
            );
        let quantized = match is_direct {
            true => {
                let info = &TensorInfo::quantized(quantization, info.shape())?;
                (self.opened.fetch)(index, Request { info, device, dtype: DType::F32 })
            }
            false => self.fetch(index, None, device)?.quantize(quantization).and_then(|small| small.cast(DType::F32)),
        };
        quantized.map_err(|error| self.in_file(in_tensor(name)(error)))
    }

    /// Reads all tensors and the metadata. An [unreadable](Reader::unreadable) entry is an error.
    pub fn read_all(&self, device: &Device) -> Result<StateDict> {
        if let Some((name, reason)) = self.unreadable().next() {
            return Err(self.in_file(refusal(name, reason)));
        }
        let bytes = self.tensors().map(|(_, info)| info.byte_len()).fold(0, usize::saturating_add);
        host::check_room(self.tensors().len() * BYTES_PER_HANDLE)?;
        let indices = 0..self.tensors().len();
        let tensors = parallel::try_map(indices, bytes / BYTES_PER_THREAD, |index| self.fetch(index, None, device))?;
        let mut dict: StateDict = self.tensors().map(|(name, _)| name).zip(tensors).collect();
        dict.metadata_mut().clone_from(self.metadata());
        Ok(dict)
    }

    /// Overwrites each tensor in `targets` with the file's tensor of that name, converted to its dtype and device.
    ///
    /// The file may hold other tensors too. If this fails, no target has changed: the new values are kept beside the
    /// old until all have been read.
    ///
    /// Tensors are values, so this leaves the module that `targets` came from as it was: load the dict into it next.
    pub fn read_into(&self, targets: &mut StateDict) -> Result<()> {
        let matching = |(name, target): (&str, &Tensor)| {
            let (index, info) = self.find(name)?;
            let (found, wanted) = (info.shape(), target.shape());
            ensure!(found == wanted, Shape, "tensor {name:?} has shape {found} in the file, but {wanted} is needed");
            Ok(index)
        };
        let indices = targets.iter().map(matching).collect::<Result<Vec<_>>>().map_err(|error| self.in_file(error))?;
        let read = |((name, target), index): ((&str, &Tensor), usize)| {
            let tensor = self.fetch(index, Some(target.dtype()), target.device())?;
            let mut written = target.clone();
            let copied = tensor_core::no_grad(|| written.copy_from(&tensor)).and_then(|()| written.evaluate());
            copied.map(|()| written).map_err(|error| self.in_file(in_tensor(name)(error)))
        };
        let written = targets.iter().zip(indices).map(read).collect::<Result<Vec<_>>>()?;
        targets.iter_mut().zip(written).for_each(|((_, target), written)| *target = written);
        Ok(())
    }

    fn find(&self, name: &str) -> Result<(usize, &TensorInfo)> {
        let catalog = &self.opened.catalog;
        match (catalog.tensors.get_full(name), catalog.unreadable.get(name)) {
            (Some((index, _, info)), _) => Ok((index, info)),
            (_, Some(reason)) => Err(refusal(name, reason)),
            _ => bail!(Format, "there is no tensor {name:?}"),
        }
    }

    fn fetch(&self, index: usize, dtype: Option<DType>, device: &Device) -> Result<Tensor> {
        let (name, info) = self.opened.catalog.tensors.get_index(index).expect("the index is from the catalog");
        let request = Request { info, device, dtype: dtype.unwrap_or(info.dtype()) };
        let converted = (self.opened.fetch)(index, request).and_then(|tensor| match dtype {
            Some(dtype) => tensor.cast(dtype).and_then(|cast| cast.evaluate().map(|()| cast)),
            None => Ok(tensor),
        });
        let converted = if is_replaced(&self.index)? { Err(replaced()) } else { converted };
        converted.map_err(|error| self.in_file(in_tensor(name)(error)))
    }

    fn in_file(&self, error: Error) -> Error {
        match &self.path {
            Some(path) => error.context(path.display()),
            None => error,
        }
    }
}

fn is_replaced(index: &Option<Tracked>) -> Result<bool> {
    index.as_ref().map_or(Ok(false), |index| Ok(!index.is_in_place()?))
}

fn replaced() -> Error {
    Error::new(ErrorKind::Io, "a save has replaced the shards while they were being read: open them again")
}

fn refusal(name: &str, reason: &Error) -> Error {
    in_tensor(name)(Error::new(reason.kind(), reason.to_string()))
}

impl fmt::Debug for Reader<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reader").field("path", &self.path).field("tensors", &self.opened.catalog.tensors).finish()
    }
}
