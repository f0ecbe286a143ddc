//! Which parameter each saved state belongs to.
//!
//! A position alone is not enough: the same parameters can be given to an optimizer in another order. So a state dict
//! also has each one's name in its module, and its rank by age among those of its shape, which are the ones that it
//! could be taken for.

use std::collections::HashMap;

use tensor_core::internal::{ensure, sort_indices};
use tensor_core::{Result, StateDict};

use crate::Param;

pub(super) fn save(params: &[&Param], dict: &mut StateDict) {
    for (position, (param, rank)) in params.iter().zip(ranks(params)).enumerate() {
        dict.set_metadata(format!("{position}.rank"), rank);
        if let Some(name) = &param.0.name {
            dict.set_metadata(format!("{position}.name"), name);
        }
    }
}

/// For each of `params`, the position in `dict` of its state. The dict has as many.
pub(super) fn saved_positions(params: &[&Param], dict: &StateDict) -> Result<Vec<usize>> {
    if let Some(positions) = positions_by_name(params, dict) {
        return Ok(positions);
    }
    for (position, param) in params.iter().enumerate() {
        if let Some((saved, own)) = dict.metadata().get(&format!("{position}.name")).zip(param.0.name.as_deref()) {
            ensure!(
                is_inside(saved, own) || is_inside(own, saved),
                Format,
                "state {position} is of {saved}, not {own}"
            );
        }
    }
    // The first version of the keys has no ranks.
    for (position, rank) in ranks(params).into_iter().enumerate().filter(|_| dict.metadata().contains_key("0.rank")) {
        ensure!(
            dict.parse_metadata::<usize>(&format!("{position}.rank"))? == rank,
            Format,
            "state {position} is of another parameter: make the parameters, and give them to the optimizer and its \
             groups, in the order of the run that saved it, or take them all from one struct's `parameters`"
        );
    }
    Ok((0..params.len()).collect())
}

/// Whether `long` is `short`, as seen from the same module or from one around it.
fn is_inside(long: &str, short: &str) -> bool {
    long.strip_suffix(short).is_some_and(|outer| outer.is_empty() || outer.ends_with('.'))
}

/// `None` unless both sides have the same names, each once.
fn positions_by_name(params: &[&Param], dict: &StateDict) -> Option<Vec<usize>> {
    let named = |position| Some((dict.metadata().get(&format!("{position}.name"))?.as_str(), position));
    let mut unclaimed: HashMap<&str, usize> = (0..params.len()).map(named).collect::<Option<_>>()?;
    params.iter().map(|param| unclaimed.remove(param.0.name.as_deref()?)).collect()
}

/// For each, how many of its shape were made before it.
fn ranks(params: &[&Param]) -> Vec<usize> {
    let mut by_age: Vec<usize> = (0..params.len()).collect();
    sort_indices(&mut by_age, |position| params[position].id());
    let (mut ranks, mut older) = (vec![0; params.len()], HashMap::new());
    for position in by_age {
        let count = older.entry(params[position].shape()).or_insert(0);
        (ranks[position], *count) = (*count, *count + 1);
    }
    ranks
}
