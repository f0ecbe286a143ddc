//! Attention, as two products with a softmax between them.

use tensor_core::autograd::is_grad_enabled;
use tensor_core::{AttentionOptions, DType, Result, Shape, Tensor};

use super::matcher::{Match, Matcher};
use crate::graph::{Slot, Spec};
use crate::ops::{boxed, softmax_axis};
use crate::run::{Args, Host};

// The inputs of the fused node. The query, the keys and the scores each have a factor, of which the last may divide.
const QUERY: usize = 0;
const KEYS: usize = 1;
const VALUES: usize = 2;
const FACTORS: [usize; 3] = [3, 4, 5];
const BIAS: usize = 6;
const CONDITION: usize = 7;
const FILL: usize = 8;

/// A walk back from the second product, through nodes that nothing else reads.
struct Walk<'a> {
    matcher: &'a Matcher<'a>,
    slot: Slot,
    nodes: Vec<usize>,
    inputs: [Option<Slot>; 9],
    fused: Attention,
}

#[derive(Default)]
struct Attention {
    axis: i64,
    divides: bool,
    /// Whether `CONDITION` holds for the scores that stay, or for those that are filled.
    keeps_where_true: bool,
    casts: Vec<DType>,
}

impl Walk<'_> {
    /// Passes the node that computes the current slot, if it is an `operator`, on to the input that `choose` picks.
    fn pass(&mut self, operator: &str, choose: impl FnOnce(&mut Self, usize) -> Option<Slot>) -> Option<()> {
        let node = self.matcher.private_writer(self.slot, operator)?;
        self.slot = choose(self, node)?;
        self.nodes.push(node);
        Some(())
    }

    fn pass_casts(&mut self) {
        let cast = |walk: &mut Self, node: usize| {
            walk.fused.casts.push(walk.matcher.node(node).spec.required("to", Spec::dtype).ok()?);
            walk.matcher.node(node).input(0)
        };
        self.pass("Cast", cast).and_then(|()| self.pass("Cast", cast));
    }

    /// `where(isnan(p), 0, p)`, by which PyTorch gives zeros for a query that sees no key. So does the kernel.
    fn pass_guard(&mut self) -> Option<usize> {
        let (matcher, guard) = (self.matcher, self.matcher.private_writer(self.slot, "Where")?);
        let ([flags, zero], weights) = (matcher.operands(guard)?, matcher.node(guard).input(2)?);
        let test = matcher.writer(flags, "IsNaN").filter(|&test| matcher.node(test).input(0) == Some(weights))?;
        let softmax = matcher.writer(weights, "Softmax").filter(|_| matcher.number(zero) == Some(0.0))?;
        self.nodes.extend([guard, test]);
        Some(softmax)
    }

    /// Whether `slot` is a product of matrices, but for a factor and a fill.
    fn is_scores(&self, slot: Slot, depth: usize) -> bool {
        let passed = ["Mul", "Div", "Where"].iter().find_map(|operator| self.matcher.private_writer(slot, operator));
        self.matcher.private_writer(slot, "MatMul").is_some()
            || depth > 0
                && passed.is_some_and(|node| self.matcher.node(node).reads().any(|s| self.is_scores(s, depth - 1)))
    }

    /// Of a node's two operands, notes the one that is not the scores as `input`, and gives the other.
    fn split(&mut self, node: usize, input: usize) -> Option<Slot> {
        let [scores, other] = self.matcher.either_order(node).find(|&[scores, _]| self.is_scores(scores, 2))?;
        self.inputs[input] = Some(other);
        Some(scores)
    }

    fn pass_masks(&mut self) {
        self.pass("Add", |walk, node| walk.split(node, BIAS));
        self.pass("Where", |walk, node| {
            let node = walk.matcher.node(node);
            walk.fused.keeps_where_true = walk.is_scores(node.input(1)?, 1);
            let [scores, fill] = if walk.fused.keeps_where_true { [1, 2] } else { [2, 1] };
            (walk.inputs[CONDITION], walk.inputs[FILL]) = (node.input(0), node.input(fill));
            node.input(scores)
        });
    }

    fn pass_factor(&mut self) {
        let divisor = |walk: &mut Self, node: usize| {
            let [scores, divisor] = walk.matcher.operands(node)?;
            (walk.inputs[FACTORS[2]], walk.fused.divides) = (Some(divisor), true);
            Some(scores)
        };
        self.pass("Div", divisor).or_else(|| self.pass("Mul", |walk, node| walk.split(node, FACTORS[2])));
    }
}

/// It starts at the product with the values.
pub fn attention(matcher: &Matcher<'_>, last: usize) -> Option<Match> {
    let [weights, values] = matcher.operands(last).filter(|_| matcher.node(last).operator == "MatMul")?;
    let mut walk = Walk { matcher, slot: weights, nodes: vec![last], inputs: [None; 9], fused: Attention::default() };
    walk.inputs[VALUES] = Some(values);
    walk.pass_casts();
    let softmax = walk.pass_guard().or(matcher.writer(walk.slot, "Softmax"))?;
    (walk.slot, walk.fused.axis) = (matcher.node(softmax).input(0)?, softmax_axis(&matcher.node(softmax).spec).ok()?);
    walk.pass_casts();
    walk.pass_masks();
    walk.pass_factor();
    let first = matcher.writer(walk.slot, "MatMul")?;
    walk.nodes.extend([softmax, first]);
    for (input, operand) in [QUERY, KEYS].into_iter().zip(matcher.operands(first)?) {
        walk.slot = operand;
        walk.pass("Mul", |walk, node| {
            walk.inputs[FACTORS[input]] = matcher.node(node).input(1);
            matcher.node(node).input(0)
        });
        walk.inputs[input] = Some(walk.slot);
    }
    let Walk { nodes, inputs, fused, .. } = walk;
    let kernel = boxed(move |args| fused.run(args));
    Some(Match { operator: "FusedAttention", nodes, inputs: inputs.into(), kernel, helper: None })
}

impl Attention {
    fn run(&self, args: &Args<'_>) -> Result<Option<Tensor>> {
        /// A score vanishes when it is added to anything below this, so filling with it is adding it.
        const ABSORBING: f64 = -1e20;
        let number = |index| {
            let host = args.host(index).filter(|host| host.dims().len() <= 2);
            host.and_then(Host::scalar).map(|number| number.to_f64())
        };
        let mut scale = match number(FACTORS[2]) {
            Some(factor) => {
                if self.divides {
                    factor.recip()
                } else {
                    factor
                }
            }
            None if args.has(FACTORS[2]) => return Ok(None),
            None => 1.0,
        };
        let (mut query, mut keys, values) = (args.tensor(QUERY)?, args.tensor(KEYS)?, args.tensor(VALUES)?);
        for (operand, factor) in [&mut query, &mut keys].into_iter().zip(FACTORS) {
            match number(factor) {
                Some(factor) => scale *= factor,
                None if args.has(factor) => *operand = operand.mul(args.tensor(factor)?)?,
                None => {}
            }
        }

        let (rank, dtype) = (query.rank(), query.dtype());
        let is_alike = |other: &Tensor| {
            (other.rank(), other.dtype()) == (rank, dtype)
                && other.numel() > 0
                && other.dims()[..rank - 2] == query.dims()[..rank - 2]
        };
        let is_usual = rank >= 3
            && dtype.is_float()
            && [&query, &keys, &values].into_iter().all(is_alike)
            && [-1, rank as i64 - 1].contains(&self.axis)
            && self.casts.iter().all(|&cast| cast == dtype || cast == DType::F32 && dtype != DType::F64)
            && scale.is_normal();
        let fill = number(FILL).filter(|&fill| fill <= ABSORBING);
        // A query that sees no key weighs all alike after a finite fill, and a sum would give its scores a gradient.
        let has_gradient = is_grad_enabled() && (query.is_tracked() || keys.is_tracked());
        let fill = fill.filter(|fill| fill.is_infinite() || !has_gradient);
        if !is_usual || args.has(FILL) && fill.is_none() {
            return Ok(None);
        }

        let mut mask = args.optional(BIAS)?;
        if let Some(fill) = fill {
            let condition = args.tensor(CONDITION)?;
            let filled = if self.keeps_where_true { condition.logical_not()? } else { condition };
            let fills = || filled.where_cond(Tensor::full((), fill, dtype, query.device())?, 0);
            mask = Some(match mask {
                Some(bias) => bias.add(fills()?)?,
                // Unlike a sum, it also hides a score that is NaN.
                None if fill == f64::NEG_INFINITY => filled.logical_not()?,
                None => fills()?,
            });
        }
        let scores: Shape = [&query.dims()[..rank - 1], &keys.dims()[rank - 1..]].concat().into();
        if mask.as_ref().is_some_and(|mask| scores.broadcast(mask.dims()).ok().as_ref() != Some(&scores)) {
            return Ok(None);
        }
        let options = mask.iter().fold(AttentionOptions::new().with_scale(scale), AttentionOptions::with_mask);
        query.scaled_dot_product_attention(&keys.mt()?, &values, options).map(Some)
    }
}
