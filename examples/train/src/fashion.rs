//! Reads Fashion-MNIST from IDX files.

use std::io::Read;
use std::path::Path;

use flate2::read::MultiGzDecoder;
use tensor_core::{DType, Device, Error, ErrorKind, Result, Tensor};

const SIDE: usize = 28;
const CLASSES: u8 = 10;
/// Of the whole training set, in grey levels.
const MEAN: f64 = 72.94;
const DEVIATION: f64 = 90.02;

macro_rules! shipped {
    ($($name:literal),+) => { [$(($name, include_bytes!(concat!("../data/", $name, ".gz")))),+] };
}

const FILES: [(&str, &[u8]); 4] =
    shipped!("train-images-idx3-ubyte", "train-labels-idx1-ubyte", "t10k-images-idx3-ubyte", "t10k-labels-idx1-ubyte");

/// Standardised images `[n, 1, 28, 28]`, and their classes `[n]`.
pub struct Split {
    pub images: Tensor,
    pub labels: Tensor,
}

/// The training and the test set: from the four files in `folder`, or else the part that ships with this program.
pub fn load(folder: Option<&Path>, device: &Device) -> Result<(Split, Split)> {
    let [train_images, train_labels, test_images, test_labels] = FILES.map(|(name, shipped)| match folder {
        Some(folder) => Idx::open(folder, name),
        None => Idx::parse(name.to_owned(), shipped),
    });
    Ok((Split::new(train_images?, train_labels?, device)?, Split::new(test_images?, test_labels?, device)?))
}

impl Split {
    fn new(images: Idx, labels: Idx, device: &Device) -> Result<Split> {
        let [count @ (1..), SIDE, SIDE] = images.dims[..] else {
            return Err(invalid(
                &images.name,
                format!("expected images of {SIDE} x {SIDE}, not shape {:?}", images.dims),
            ));
        };
        if labels.dims != [count] {
            return Err(invalid(&labels.name, format!("expected {count} labels, not shape {:?}", labels.dims)));
        }
        if let Some(label) = labels.bytes.iter().find(|&&label| label >= CLASSES) {
            return Err(invalid(&labels.name, format!("label {label} is not one of the {CLASSES} classes")));
        }
        let pixels = Tensor::from_vec(images.bytes, [count, 1, SIDE, SIDE], device)?;
        Ok(Split {
            images: pixels.cast(DType::F32)?.sub(MEAN)?.div(DEVIATION)?,
            labels: Tensor::from_vec(labels.bytes, count, device)?.cast(DType::I32)?,
        })
    }
}

fn invalid(name: &str, reason: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Format, format!("{name}: {reason}"))
}

/// An array of bytes, and the name of its file.
struct Idx {
    name: String,
    dims: Vec<usize>,
    bytes: Vec<u8>,
}

impl Idx {
    fn open(folder: &Path, name: &str) -> Result<Idx> {
        let candidates = [folder.join(name), folder.join(format!("{name}.gz"))];
        let Some(path) = candidates.iter().find(|path| path.is_file()) else {
            return Err(Error::new(ErrorKind::Io, format!("there is no {name} or {name}.gz in {}", folder.display())));
        };
        let contents = std::fs::read(path).map_err(|error| Error::from(error).context(path.display()))?;
        Idx::parse(path.display().to_string(), &contents)
    }

    fn parse(name: String, contents: &[u8]) -> Result<Idx> {
        let mut inflated = Vec::new();
        let contents = if contents.starts_with(&[0x1f, 0x8b]) {
            let result = MultiGzDecoder::new(contents).read_to_end(&mut inflated);
            result.map_err(|error| invalid(&name, format!("the gzip data is cut off or damaged: {error}")))?;
            &inflated
        } else {
            contents
        };
        let [0, 0, 8, rank, rest @ ..] = contents else { return Err(invalid(&name, "not an IDX file of bytes")) };
        let Some((sizes, bytes)) = rest.split_at_checked(4 * usize::from(*rank)) else {
            return Err(invalid(&name, "the file is cut off within its header"));
        };
        let dims: Vec<usize> = sizes.as_chunks().0.iter().map(|&size| u32::from_be_bytes(size) as usize).collect();
        let (needed, held) = (dims.iter().fold(1, |count: usize, &size| count.saturating_mul(size)), bytes.len());
        if held != needed {
            let fault = if held < needed { "cut off" } else { "too long" };
            return Err(invalid(
                &name,
                format!("the file is {fault}: shape {dims:?} needs {needed} bytes, not {held}"),
            ));
        }
        Ok(Idx { name, dims, bytes: bytes.to_vec() })
    }
}
