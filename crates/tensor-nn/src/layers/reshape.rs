//! Layers that keep the values, and change only their shape, dtype or device.

use tensor_core::{DType, Device, Ints, Result, Tensor};

use crate::{Layer, Module};

/// Merges a run of dimensions into one.
#[derive(Clone, Copy, Debug, Module)]
pub struct Flatten {
    #[module(skip)]
    dims: (i64, i64),
}

impl Default for Flatten {
    fn default() -> Flatten {
        Flatten::between(1, -1)
    }
}

impl Flatten {
    /// All dimensions but the batch's.
    pub fn new() -> Flatten {
        Flatten::default()
    }

    /// Dimensions `start` to `end`, both included.
    pub fn between(start: i64, end: i64) -> Flatten {
        Flatten { dims: (start, end) }
    }
}

impl Layer for Flatten {
    #[track_caller]
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        x.flatten(self.dims.0, self.dims.1)
    }
}

/// Gives each sample of a batch another shape.
#[doc = example!(
    "let x = Tensor::ones([5, 12], DType::F32, &cpu)?;",
    "assert_eq!(Reshape::new([3, -1]).forward(&x)?.dims(), [5, 3, 4]);",
)]
#[derive(Clone, Debug, Module)]
pub struct Reshape {
    #[module(skip)]
    sample: Vec<i64>,
}

impl Reshape {
    /// The shape of one sample, in which one size may be -1.
    pub fn new(sample: impl Ints) -> Reshape {
        Reshape { sample: sample.to_list().to_vec() }
    }
}

impl Layer for Reshape {
    #[track_caller]
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        x.reshape([&[x.size(0)? as i64], &self.sample[..]].concat())
    }
}

/// Joins two parts of a network that are on different devices or in different dtypes. Gradients flow back across it.
#[derive(Clone, Debug, Module)]
#[must_use]
pub struct Bridge {
    #[module(skip)]
    device: Option<Device>,
    #[module(skip)]
    dtype: Option<DType>,
}

impl Bridge {
    /// Moves its input to `device`.
    pub fn to_device(device: &Device) -> Bridge {
        Bridge { device: Some(device.clone()), dtype: None }
    }

    /// Casts its input to `dtype`.
    pub fn to_dtype(dtype: DType) -> Bridge {
        Bridge { device: None, dtype: Some(dtype) }
    }

    /// Casts as well as moves.
    pub fn with_dtype(self, dtype: DType) -> Bridge {
        Bridge { dtype: Some(dtype), ..self }
    }
}

impl Layer for Bridge {
    #[track_caller]
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let (device, dtype) = (self.device.as_ref().unwrap_or(x.device()), self.dtype.unwrap_or(x.dtype()));
        // The narrower dtype crosses: it is fewer bytes, and the wider may not exist on both sides.
        if dtype.size() < x.dtype().size() {
            x.cast(dtype)?.to_device(device)
        } else {
            x.to_device(device)?.cast(dtype)
        }
    }
}
