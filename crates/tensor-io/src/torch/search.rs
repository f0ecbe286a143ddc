//! Finds the tensors in a parsed pickle, and names each by the keys and positions that lead to it.

use tensor_core::Result;
use tensor_core::internal::{bail, ensure};

use super::pickle::{Id, Pickle, Value};
use crate::limits;

/// The name of each object that is or holds a tensor. Plain containers are entered, and all else is passed over.
pub fn named_objects(pickle: &Pickle) -> Result<Vec<(String, Id)>> {
    let budget = 2 * limits::HEADER_BYTES as usize;
    let mut search = Search { pickle, holds_tensor: holders(pickle), found: Vec::new(), budget };
    if search.holds_tensor[pickle.root] {
        search.visit(pickle.root, String::new(), 0)?;
    }
    Ok(search.found)
}

/// Marks the values from which a tensor can be reached, in linear time whatever is shared or cyclic.
fn holders(pickle: &Pickle) -> Vec<bool> {
    let values = pickle.values.iter().enumerate();
    let edges =
        values.clone().flat_map(|(id, value)| value.children().iter().map(move |&child| (child as u32, id as u32)));
    let mut edges: Vec<_> = edges.collect();
    edges.sort_unstable();
    let starts_tensor = |value: &Value| match value {
        Value::Global(name) => name.starts_with("torch._utils._rebuild_"),
        value => matches!(value, Value::Persistent(_)),
    };
    let mut pending: Vec<_> = values.filter(|(_, value)| starts_tensor(value)).map(|(id, _)| id as u32).collect();
    let mut holds = vec![false; pickle.values.len()];
    while let Some(id) = pending.pop() {
        if !std::mem::replace(&mut holds[id as usize], true) {
            let parents = edges[edges.partition_point(|edge| edge.0 < id)..].iter().take_while(|edge| edge.0 == id);
            pending.extend(parents.map(|edge| edge.1));
        }
    }
    holds
}

struct Search<'a> {
    pickle: &'a Pickle,
    holds_tensor: Vec<bool>,
    found: Vec<(String, Id)>,
    /// A small pickle can reach one tensor by exponentially many paths, so steps and names are paid for.
    budget: usize,
}

impl Search<'_> {
    fn visit(&mut self, id: Id, name: String, depth: usize) -> Result<()> {
        const COST_OF_A_STEP: usize = 128;
        let values = &self.pickle.values;
        ensure!(depth <= limits::NESTING, Format, "the nesting is over the limit of {} levels", limits::NESTING);
        let cost = COST_OF_A_STEP + name.len() + values[id].children().len();
        ensure!(cost <= self.budget, Format, "the number of tensors or the length of their names is over the limit");
        self.budget -= cost;

        let joined = |key: String| if depth == 0 { key } else { format!("{name}.{key}") };
        match &values[id] {
            Value::Sequence(items) => {
                for (position, &item) in items.iter().enumerate() {
                    if self.holds_tensor[item] {
                        self.visit(item, joined(position.to_string()), depth + 1)?;
                    }
                }
            }
            Value::Dict(items) => {
                for &[key, item] in items.as_chunks().0 {
                    if self.holds_tensor[item] || self.holds_tensor[key] {
                        self.visit(item, joined(key_text(&values[key])?), depth + 1)?;
                    }
                }
            }
            _ => self.found.push((name, id)),
        }
        Ok(())
    }
}

fn key_text(key: &Value) -> Result<String> {
    Ok(match key {
        Value::Text(text) => text.clone(),
        Value::Int(number) => number.to_string(),
        Value::Float(number) => format!("{number:?}"),
        Value::Bool(true) => "True".into(),
        Value::Bool(false) => "False".into(),
        _ => bail!(Unsupported, "a dict of tensors has a key that is neither a string nor a number"),
    })
}
