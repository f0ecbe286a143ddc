//! NumPy's NPY: a magic number, a Python dict that describes one array, and the array's bytes.

use std::io::{Read, Write};

use serde::Deserialize;
use tensor_core::internal::{bail, ensure};
use tensor_core::{Device, Result, Tensor};

use crate::catalog::{Catalog, Opened};
use crate::checked::{check_present, read_array, read_vec};
use crate::element::Element;
use crate::input::Input;
use crate::{TensorInfo, descr, json, limits};

pub const MAGIC: &[u8; 6] = b"\x93NUMPY";

/// How an array's elements are stored.
pub struct Header {
    pub info: TensorInfo,
    pub data_start: u64,
    element: Element,
    column_major: bool,
}

#[derive(Deserialize)]
struct Fields {
    descr: String,
    fortran_order: bool,
    shape: Vec<usize>,
}

impl Header {
    /// Reads up to the data, and checks that an input of `len` bytes holds it. As in NumPy, more may follow.
    pub fn read(source: &mut dyn Read, len: u64) -> Result<Header> {
        ensure!(read_array(source)? == *MAGIC, Format, "wrong magic number for NPY");
        let (text_start, text_len) = match read_array(source)? {
            [1, 0] => (10, u64::from(u16::from_le_bytes(read_array(source)?))),
            [2 | 3, 0] => (12, u64::from(u32::from_le_bytes(read_array(source)?))),
            [major, minor] => bail!(Unsupported, "unknown NPY version {major}.{minor}"),
        };
        let data_start = text_start + text_len;
        check_present(data_start, len)?;
        limits::check_header(text_len, limits::NPY_HEADER_BYTES)?;
        let header = Header::parse(&String::from_utf8_lossy(&read_vec(source, text_len)?), data_start)?;
        check_present(header.info.byte_len() as u64, len - data_start)?;
        Ok(header)
    }

    fn parse(text: &str, data_start: u64) -> Result<Header> {
        ensure!(!text.contains("[("), Unsupported, "unsupported dtype: a structured array");
        let Fields { descr, fortran_order: column_major, shape } = json::parse(as_json(text).as_bytes())?;
        let element = descr::parse(&descr)?;
        Ok(Header { info: TensorInfo::new(element.dtype(), &shape)?, data_start, element, column_major })
    }

    /// The array whose stored bytes `fill` supplies.
    pub fn tensor(&self, device: &Device, fill: impl FnOnce(&mut [u8]) -> Result<()>) -> Result<Tensor> {
        self.arranged(self.element.read(self.info.shape(), device, fill)?)
    }

    /// Column-major data stays as it is, under a view.
    fn arranged(&self, stored: Tensor) -> Result<Tensor> {
        if !self.column_major {
            return Ok(stored);
        }
        let reversed: Vec<_> = stored.dims().iter().rev().copied().collect();
        stored.reshape(&reversed[..])?.permute((0..reversed.len()).rev().collect::<Vec<_>>())
    }
}

/// A plain array's header differs from JSON only in spelling. Python 2 put an `L` after a size.
fn as_json(header: &str) -> String {
    const SPELLINGS: [(&str, &str); 9] = [
        ("'", "\""),
        ("True", "true"),
        ("False", "false"),
        ("L,", ","),
        ("L)", ")"),
        (",)", ")"),
        (",}", "}"),
        ("(", "["),
        (")", "]"),
    ];
    let tight = header.split(',').map(str::trim).collect::<Vec<_>>().join(",");
    SPELLINGS.iter().fold(tight, |text, (python, json)| text.replace(python, json))
}

pub fn open(input: Input<'_>) -> Result<Opened<'_>> {
    let header = Header::read(&mut input.clone(), input.len())?;
    let mut catalog = Catalog::default();
    catalog.add(String::new(), header.info.clone())?;
    Ok(Opened::new(catalog, move |_, request| {
        header.arranged(input.tensor_at(header.data_start, header.element, request)?)
    }))
}

/// Writes the bytes that `numpy.save` would, but for its spare padding.
pub fn write(sink: &mut dyn Write, tensor: &Tensor) -> Result<()> {
    let dtype = tensor.dtype();
    let Some(code) = descr::code(dtype) else {
        bail!(Unsupported, "NumPy has no {dtype}: cast to f32, or save as .safetensors")
    };
    let order = if dtype.size() == 1 { '|' } else { '<' };
    let sizes = tensor.dims().iter().map(usize::to_string).collect::<Vec<_>>().join(", ");
    let shape = if tensor.dims().len() == 1 { format!("({sizes},)") } else { format!("({sizes})") };
    let text = format!("{{'descr': '{order}{code}', 'fortran_order': False, 'shape': {shape}, }}");
    // Ten bytes come before the text and a newline after it, and the data starts at a multiple of 64.
    let width = (text.len() + 11).next_multiple_of(64) - 11;
    sink.write_all(&[&MAGIC[..], &[1, 0], &(width as u16 + 1).to_le_bytes()].concat())?;
    writeln!(sink, "{text:width$}")?;
    Ok(sink.write_all(&tensor.to_bytes()?)?)
}
