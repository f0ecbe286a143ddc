//! Fills a decoder from a checkpoint, under whichever prefix its tensors were saved.

use tensor_core::{Device, Result};

use super::description::{HEAD, Names};
use super::{Decoder, families};
use crate::checkpoint::Checkpoint;

/// Masks and frequencies that old files store, though they follow from the config.
const DERIVED: [&str; 3] = [".attn.bias", ".attn.masked_bias", ".rotary_emb.inv_freq"];
/// Parts of a larger model that play no part in continuing a text.
const UNUSED: [&str; 3] = ["vision_tower.", "multi_modal_projector.", "multiple_choice_head."];

impl Decoder {
    /// `before_weights` reads the caller's other files, once the config is accepted.
    pub(crate) fn from_checkpoint<T>(
        checkpoint: &Checkpoint,
        device: &Device,
        before_weights: impl FnOnce() -> Result<T>,
    ) -> Result<(Decoder, T)> {
        let mut description = families::describe(&checkpoint.config)?;
        let others = before_weights()?;
        let (weights, names) = (checkpoint.weights()?, description.names);
        let (table, head) = (format!("{}.{}.weight", names.base, names.tokens), format!("{HEAD}.weight"));
        let in_file = |wanted: &str| weights.names().find(|name| own_name(name, names).as_deref() == Some(wanted));
        let stored_table = in_file(&table);
        if let (true, Some(table), Some(head)) = (description.tied, stored_table, in_file(&head)) {
            description.tied = !weights.differ(table, head, device)?;
        }
        let tied = description.tied;
        let decoder = Decoder::new(description, &mut checkpoint.init(device))?;
        let rename = |name: &str| match own_name(name, names)? {
            name if tied && name == head => stored_table.is_none().then(|| table.clone()),
            name => Some(name),
        };
        weights.load_by_role(&decoder, rename, |name| decoder.description.role(name))?;
        Ok((decoder, others))
    }
}

/// The decoder's name for a tensor of a file, unless it needs none.
fn own_name(name: &str, names: &Names) -> Option<String> {
    let base = format!("{}.", names.base);
    let name = name.strip_prefix(&base).unwrap_or(name);
    let name = name.strip_prefix("language_model.").map_or(name, |name| name.strip_prefix(&base).unwrap_or(name));
    let is_needed =
        !DERIVED.iter().any(|end| name.ends_with(end)) && !UNUSED.iter().any(|start| name.starts_with(start));
    is_needed.then(|| if name.starts_with(HEAD) { name.to_owned() } else { base + name })
}
