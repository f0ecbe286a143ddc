//! A dict whose elements have been read into host memory.

use tensor_core::{Device, Result, StateDict, Tensor};

use crate::catalog::{Catalog, in_tensor};
use crate::{TensorInfo, host};

#[derive(Default)]
pub struct Parsed {
    pub catalog: Catalog,
    /// The bytes of each tensor in the catalog, until it has been uploaded.
    pub data: Vec<Vec<u8>>,
    uploaded: Vec<Tensor>,
}

impl Parsed {
    pub fn new(catalog: Catalog, data: Vec<Vec<u8>>) -> Parsed {
        Parsed { catalog, data, uploaded: Vec::new() }
    }

    pub fn add(&mut self, name: String, info: TensorInfo, bytes: Vec<u8>) -> Result<()> {
        host::push(&mut self.data, bytes)?;
        self.catalog.add(name, info)
    }

    /// Frees each tensor's bytes as it goes. After a failure, a second call goes on from there.
    pub fn upload(&mut self, device: &Device) -> Result<StateDict> {
        let mut dict = StateDict::new();
        for (index, ((name, info), bytes)) in self.catalog.tensors.iter().zip(&mut self.data).enumerate() {
            if index == self.uploaded.len() {
                let tensor = Tensor::from_bytes(bytes, info.shape(), info.dtype(), device).map_err(in_tensor(name))?;
                self.uploaded.push(tensor);
                *bytes = Vec::new();
            }
            dict.insert(name, self.uploaded[index].to_device(device)?);
        }
        *dict.metadata_mut() = std::mem::take(&mut self.catalog.metadata);
        Ok(dict)
    }
}
