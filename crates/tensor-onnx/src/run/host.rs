//! Small tensors that stay on the host: shapes, the arithmetic on them, and constants.
//!
//! A GPU would have to be waited for each time a shape was needed. A method that gives `None` leaves the work, and any
//! error, to the device.

use std::fmt;
use std::sync::{Arc, OnceLock};

use smallvec::SmallVec;
use tensor_core::{DType, Device, Result, Scalar, Tensor, bf16, f16};

use crate::error::{bail, ensure};
use crate::limits::table_size;

/// A bool is the integer 0 or 1.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Number {
    Int(i64),
    Float(f64),
}

impl Number {
    pub fn int(self) -> i64 {
        match self {
            Number::Int(value) => value,
            Number::Float(value) => value as i64,
        }
    }

    pub fn float(self) -> f64 {
        match self {
            Number::Int(value) => value as f64,
            Number::Float(value) => value,
        }
    }

    /// As a cast on the device gives it.
    fn stored_as(self, dtype: DType) -> Number {
        match dtype {
            DType::Bool => Number::Int((self.float() != 0.0).into()),
            DType::U8 => Number::Int((self.int() as u8).into()),
            DType::I8 => Number::Int((self.int() as i8).into()),
            DType::U16 => Number::Int((self.int() as u16).into()),
            DType::I16 => Number::Int((self.int() as i16).into()),
            DType::U32 => Number::Int((self.int() as u32).into()),
            DType::I32 => Number::Int((self.int() as i32).into()),
            DType::F16 => Number::Float(f16::from_f64(self.float()).into()),
            DType::BF16 => Number::Float(bf16::from_f64(self.float()).into()),
            DType::F32 => Number::Float((self.float() as f32).into()),
            DType::F64 => Number::Float(self.float()),
            _ => Number::Int(self.int()),
        }
    }
}

#[derive(Clone)]
pub struct Host(Arc<Numbers>);

struct Numbers {
    dtype: DType,
    dims: SmallVec<[usize; 2]>,
    numbers: SmallVec<[Number; 4]>,
    uploaded: OnceLock<Tensor>,
}

impl fmt::Debug for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{:?} {:?}", self.dtype(), self.dims(), self.numbers())
    }
}

impl Host {
    /// The most elements that are computed on the host: the two paddings of each dimension of any tensor in use.
    pub const CAPACITY: usize = 32;

    /// `u64` does not fit in a [`Number`]. Any dtype that is not named here is left to the device.
    pub fn can_hold(dims: &[usize], dtype: DType) -> bool {
        use DType::*;
        let count = dims.iter().fold(1, |count: usize, &size| count.saturating_mul(size.max(1)));
        let is_known = matches!(dtype, Bool | U8 | I8 | U16 | I16 | U32 | I32 | I64 | F16 | BF16 | F32 | F64);
        count <= Host::CAPACITY && dims.len() <= 8 && is_known
    }

    /// Rounds or wraps the numbers to `dtype`.
    pub fn new(dtype: DType, dims: &[usize], numbers: impl IntoIterator<Item = Number>) -> Host {
        let numbers = numbers.into_iter().map(|number| number.stored_as(dtype)).collect();
        Host(Arc::new(Numbers { dtype, dims: dims.into(), numbers, uploaded: OnceLock::new() }))
    }

    pub fn vector(values: impl ExactSizeIterator<Item = i64>) -> Host {
        Host::new(DType::I64, &[values.len()], values.map(Number::Int))
    }

    pub fn int(value: i64) -> Host {
        Host::new(DType::I64, &[], [Number::Int(value)])
    }

    pub fn bool(value: bool) -> Host {
        Host::new(DType::Bool, &[], [Number::Int(value.into())])
    }

    pub fn from_bytes(bytes: &[u8], dims: &[usize], dtype: DType) -> Option<Host> {
        macro_rules! decode {
            ($Type:ty, $Kind:ident) => {{
                let elements = bytes.as_chunks().0.iter().map(|&bytes| <$Type>::from_ne_bytes(bytes));
                Some(Host::new(dtype, dims, elements.map(|element| Number::$Kind(element.into()))))
            }};
        }
        match dtype {
            DType::Bool | DType::U8 | DType::I8 => decode!(u8, Int),
            DType::U16 | DType::I16 => decode!(u16, Int),
            DType::U32 | DType::I32 => decode!(u32, Int),
            DType::U64 | DType::I64 => decode!(i64, Int),
            DType::F16 => decode!(f16, Float),
            DType::BF16 => decode!(bf16, Float),
            DType::F32 => decode!(f32, Float),
            DType::F64 => decode!(f64, Float),
            _ => None,
        }
    }

    /// The elements of a tensor, for an operator that is steered by them.
    pub fn read(tensor: &Tensor) -> Result<Host> {
        table_size(&[tensor.numel()])?;
        let host = Host::from_bytes(&tensor.detach().to_bytes()?, tensor.dims(), tensor.dtype());
        let Some(host) = host else { bail!(DType, "expected real numbers, not {}", tensor.dtype()) };
        Ok(host)
    }

    /// A constant is uploaded once.
    pub fn tensor(&self, device: &Device) -> Result<Tensor> {
        if let Some(uploaded) = self.0.uploaded.get().filter(|tensor| tensor.device() == device) {
            return Ok(uploaded.clone());
        }
        let mut bytes = SmallVec::<[u8; 64]>::new();
        for number in self.numbers() {
            match (self.dtype(), self.dtype().size()) {
                (DType::F16, _) => bytes.extend(f16::from_f64(number.float()).to_ne_bytes()),
                (DType::BF16, _) => bytes.extend(bf16::from_f64(number.float()).to_ne_bytes()),
                (DType::F32, _) => bytes.extend((number.float() as f32).to_ne_bytes()),
                (DType::F64, _) => bytes.extend(number.float().to_ne_bytes()),
                (_, 1) => bytes.push(number.int() as u8),
                (_, 2) => bytes.extend((number.int() as u16).to_ne_bytes()),
                (_, 4) => bytes.extend((number.int() as u32).to_ne_bytes()),
                _ => bytes.extend(number.int().to_ne_bytes()),
            }
        }
        let tensor = Tensor::from_bytes(&bytes, self.dims(), self.dtype(), device)?;
        self.0.uploaded.get_or_init(|| tensor.clone());
        Ok(tensor)
    }

    pub fn dtype(&self) -> DType {
        self.0.dtype
    }

    pub fn dims(&self) -> &[usize] {
        &self.0.dims
    }

    pub fn numbers(&self) -> &[Number] {
        &self.0.numbers
    }

    pub fn only(&self) -> Result<Number> {
        ensure!(self.numbers().len() == 1, Shape, "expected one number, not {}", self.numbers().len());
        Ok(self.numbers()[0])
    }

    /// Its only element, as the operand of an op.
    pub fn scalar(&self) -> Option<Scalar> {
        match *self.numbers() {
            [Number::Int(value)] if self.dtype() == DType::Bool => Some((value != 0).into()),
            [Number::Int(value)] => Some(value.into()),
            [Number::Float(value)] => Some(value.into()),
            _ => None,
        }
    }

    pub fn reshaped(&self, dims: &[usize]) -> Option<Host> {
        let fits = Host::can_hold(dims, self.dtype()) && dims.iter().product::<usize>() == self.numbers().len();
        fits.then(|| Host::new(self.dtype(), dims, self.numbers().iter().copied()))
    }

    /// `function` of the elements at each place. Operands differ in shape only by having a single element.
    pub fn zip<const N: usize>(
        operands: [&Host; N],
        dtype: DType,
        function: impl Fn([Number; N]) -> Option<Number>,
    ) -> Option<Host> {
        let widest = operands.iter().max_by_key(|host| (host.numbers().len() != 1, host.dims().len()))?;
        let is_lone = |host: &Host| host.numbers().len() == 1 && host.dims().len() <= widest.dims().len();
        if !Host::can_hold(widest.dims(), dtype) || !operands.iter().all(|h| h.dims() == widest.dims() || is_lone(h)) {
            return None;
        }
        let at = |place: usize| function(operands.map(|host| host.numbers()[place % host.numbers().len()]));
        let numbers = (0..widest.numbers().len()).map(at).collect::<Option<SmallVec<[_; 4]>>>()?;
        Some(Host::new(dtype, widest.dims(), numbers))
    }

    /// The slices along `axis` at `indices`, which are in range, with `shape` in place of that dimension.
    pub fn take(&self, axis: usize, indices: impl Iterator<Item = usize> + Clone, shape: &[usize]) -> Option<Host> {
        let (before, size, after) = (&self.dims()[..axis], self.dims()[axis], &self.dims()[axis + 1..]);
        let (dims, run) = ([before, shape, after].concat(), after.iter().product::<usize>());
        let starts = (0..before.iter().product()).flat_map(|row: usize| indices.clone().map(move |i| row * size + i));
        let numbers = starts.flat_map(|start| &self.numbers()[start * run..][..run]);
        Host::can_hold(&dims, self.dtype()).then(|| Host::new(self.dtype(), &dims, numbers.copied()))
    }
}
