//! Tells the float initializers that are settings or statistics from those that can be trained.

use tensor_core::Result;

use super::{Graph, Origin, StoredWeight};
use crate::file::Source;

/// The inputs of each operator that are settings or statistics, and so are not trained even if they are floats.
const SETTINGS: &[(&str, &[usize])] = &[
    ("BatchNormalization", &[3, 4]),
    ("Clip", &[1, 2]),
    ("DequantizeLinear", &[1]),
    ("Dropout", &[1]),
    ("DynamicQuantizeLSTM", &[8, 10]),
    ("DynamicQuantizeMatMul", &[2]),
    ("GatherBlockQuantized", &[2]),
    ("GroupQueryAttention", &[7, 8]),
    ("MatMulIntegerToFloat", &[2, 3]),
    ("MatMulNBits", &[2, 3]),
    ("NonMaxSuppression", &[3, 4]),
    ("OneHot", &[1, 2]),
    ("Pad", &[2]),
    ("Pow", &[1]),
    ("QGemm", &[1, 4, 7]),
    ("QLinearConv", &[1, 4, 6]),
    ("QLinearMatMul", &[1, 4, 6]),
    ("QuantizeLinear", &[1]),
    ("Range", &[0, 1, 2]),
    ("Resize", &[1, 2]),
    ("RotaryEmbedding", &[1, 2, 3]),
    ("STFT", &[2]),
    ("Upsample", &[1]),
];

/// The operators whose result holds the values of their first input. The calls of functions leave an `Identity` too.
const COPIES: &[&str] =
    &["Cast", "CastLike", "Expand", "Flatten", "Identity", "Reshape", "Squeeze", "Transpose", "Unsqueeze"];

/// Makes a buffer of each parameter that a node reads as a setting, or a constant if the host can hold it.
pub fn separate<'m>(
    graph: &mut Graph,
    mut weights: Vec<StoredWeight<'m>>,
    source: &mut Source<'_>,
) -> Result<Vec<StoredWeight<'m>>> {
    mark(graph, &mut weights);
    let (mut kept, mut origins) = (Vec::new(), Vec::new());
    for weight in weights {
        origins.push(match weight.as_constant(source)? {
            Some(host) => Origin::Constant(host),
            None => {
                kept.push(weight);
                Origin::Weight(kept.len() - 1)
            }
        });
    }
    replace_weights(graph, &origins);
    Ok(kept)
}

/// For each slot, whether it is read as a setting.
fn mark(graph: &Graph, weights: &mut [StoredWeight<'_>]) -> Vec<bool> {
    let mut is_setting = vec![false; graph.origins.len()];
    for node in graph.nodes.iter().rev() {
        let operator = node.operator.trim_start_matches("com.microsoft.");
        let mut inputs = SETTINGS.iter().find(|(own, _)| *own == operator).map_or(Vec::new(), |row| row.1.to_vec());
        if COPIES.contains(&operator) && node.writes().any(|slot| is_setting[slot]) {
            inputs.push(0);
        }
        for body in &node.bodies {
            let inner = mark(&body.graph, weights);
            let captured = body.captures.clone().rev().zip(body.graph.inputs.iter().rev());
            inputs.extend(captured.filter(|&(_, &slot)| inner[slot]).map(|(input, _)| input));
        }
        inputs.into_iter().filter_map(|input| node.input(input)).for_each(|slot| is_setting[slot] = true);
    }
    for (origin, &is_setting) in graph.origins.iter().zip(&is_setting) {
        if let &Origin::Weight(index) = origin {
            weights[index].is_parameter &= !is_setting;
        }
    }
    is_setting
}

fn replace_weights(graph: &mut Graph, replacements: &[Origin]) {
    for origin in &mut graph.origins {
        if let Origin::Weight(index) = *origin {
            *origin = replacements[index].clone();
        }
    }
    let bodies = graph.nodes.iter_mut().flat_map(|node| &mut node.bodies);
    bodies.for_each(|body| replace_weights(&mut body.graph, replacements));
}
