//! The files of `torch.save`: a pickle that describes tensors, and the storages that they are views of.

mod key;
pub mod legacy;
mod numpy;
mod pickle;
mod search;
mod storages;
mod value;
mod view;
pub mod zipped;

use tensor_core::Result;

use crate::catalog::{Entries, Opened};
use storages::Storages;
use value::Pickle;

fn open<'a>(pickle: &Pickle, mut storages: Storages<'a>, big_endian: bool) -> Result<Opened<'a>> {
    let mut entries = Entries::default();
    for (name, found) in search::search(pickle)? {
        let view = found.tensor().and_then(|id| storages.register(pickle.view(id, big_endian)?, pickle));
        entries.add(name, view.map(|view| (view.info.clone(), view)))?;
    }
    entries.open(move |view, request| storages.read(view, request.device))
}
