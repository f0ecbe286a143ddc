//! The large tensors of a file, and the cells that they are loaded into.

use tensor_core::{Device, Error, Result, Tensor};
use tensor_nn::{Buffer, Module, Param, Visitor};

use crate::error::brief;
use crate::file::{Source, TensorProto};
use crate::optimize::Packing;
use crate::run::Host;

/// A lone number is no parameter: exporters store the constants of formulas that way.
pub fn may_be_parameter(initializer: &TensorProto) -> bool {
    initializer.dtype().is_ok_and(|dtype| dtype.is_float())
        && !initializer.dims.is_empty()
        && !initializer.dims.contains(&0)
}

/// A weight that is still in the file.
pub struct StoredWeight<'m> {
    /// Unique in the model, although graphs side by side may use one name for different tensors.
    pub name: String,
    pub stored: &'m TensorProto,
    pub is_parameter: bool,
    pub packing: Option<Packing>,
}

impl StoredWeight<'_> {
    /// Its elements, if it is no parameter and the host can hold it.
    pub fn as_constant(&self, source: &mut Source<'_>) -> Result<Option<Host>> {
        let host = if self.is_parameter { self.stored.shape().map(|_| None) } else { source.host(self.stored) };
        host.map_err(|error| self.in_context(error))
    }

    fn in_context(&self, error: Error) -> Error {
        error.context(format_args!("the tensor `{}`", brief(&self.name)))
    }

    pub fn load(&self, source: &mut Source<'_>, device: &Device) -> Result<Weight> {
        let in_context = |error| self.in_context(error);
        let mut tensor = source.tensor(self.stored, device).map_err(in_context)?;
        if let Some(packing) = &self.packing {
            tensor = packing.apply(&tensor).map_err(in_context)?;
        }
        let cell = if self.is_parameter {
            let param = Param::new(&tensor)?;
            param.freeze();
            WeightCell::Param(param)
        } else {
            WeightCell::Buffer(Buffer::new(&tensor)?)
        };
        Ok(Weight { name: self.name.clone(), cell })
    }
}

pub struct Weight {
    name: String,
    cell: WeightCell,
}

enum WeightCell {
    Param(Param),
    Buffer(Buffer),
}

impl Weight {
    pub fn tensor(&self) -> Result<Tensor> {
        match &self.cell {
            WeightCell::Param(param) => param.tensor(),
            WeightCell::Buffer(buffer) => buffer.tensor(),
        }
    }

    pub fn device(&self) -> Device {
        match &self.cell {
            WeightCell::Param(param) => param.device(),
            WeightCell::Buffer(buffer) => buffer.device(),
        }
    }

    pub fn visit<'a>(&'a self, visitor: &mut Visitor<'a>) {
        match &self.cell {
            WeightCell::Param(param) => visitor.child(&self.name, param),
            WeightCell::Buffer(buffer) => visitor.child(&self.name, buffer),
        }
    }
}
