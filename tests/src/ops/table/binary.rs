//! Binary functions and selection.

use tensor_core::{Operand, Result, Tensor, Tolerance};

use super::Args;

table! { args;
    "add" => args.input().add(args.tensor("other")),
    "add_scalar" => args.input().add(args.scalar("other")),
    "sub" => args.input().sub(args.tensor("other")),
    "sub_scalar" => args.input().sub(args.scalar("other")),
    "mul" => args.input().mul(args.tensor("other")),
    "mul_scalar" => args.input().mul(args.scalar("other")),
    "div" => args.input().div(args.tensor("other")),
    "div_scalar" => args.input().div(args.scalar("other")),
    "floor_divide" => args.input().floor_divide(args.tensor("other")),
    "floor_divide_scalar" => args.input().floor_divide(args.scalar("other")),
    "remainder" => args.input().remainder(args.tensor("other")),
    "remainder_scalar" => args.input().remainder(args.scalar("other")),
    "fmod" => args.input().fmod(args.tensor("other")),
    "fmod_scalar" => args.input().fmod(args.scalar("other")),
    "pow" => args.input().pow(args.tensor("other")),
    "pow_scalar" => args.input().pow(args.scalar("other")),
    "eq" => args.input().eq(args.tensor("other")),
    "eq_scalar" => args.input().eq(args.scalar("other")),
    "ne" => args.input().ne(args.tensor("other")),
    "ne_scalar" => args.input().ne(args.scalar("other")),
    "lt" => args.input().lt(args.tensor("other")),
    "lt_scalar" => args.input().lt(args.scalar("other")),
    "le" => args.input().le(args.tensor("other")),
    "le_scalar" => args.input().le(args.scalar("other")),
    "gt" => args.input().gt(args.tensor("other")),
    "gt_scalar" => args.input().gt(args.scalar("other")),
    "ge" => args.input().ge(args.tensor("other")),
    "ge_scalar" => args.input().ge(args.scalar("other")),
    "bitwise_and" => args.input().bitwise_and(args.tensor("other")),
    "bitwise_and_scalar" => args.input().bitwise_and(args.scalar("other")),
    "bitwise_or" => args.input().bitwise_or(args.tensor("other")),
    "bitwise_or_scalar" => args.input().bitwise_or(args.scalar("other")),
    "bitwise_xor" => args.input().bitwise_xor(args.tensor("other")),
    "bitwise_xor_scalar" => args.input().bitwise_xor(args.scalar("other")),
    "bitwise_left_shift" => args.input().bitwise_left_shift(args.tensor("other")),
    "bitwise_left_shift_scalar" => args.input().bitwise_left_shift(args.scalar("other")),
    "bitwise_right_shift" => args.input().bitwise_right_shift(args.tensor("other")),
    "bitwise_right_shift_scalar" => args.input().bitwise_right_shift(args.scalar("other")),
    "atan2" => args.input().atan2(args.tensor("other")),
    "maximum" => args.input().maximum(args.tensor("other")),
    "minimum" => args.input().minimum(args.tensor("other")),
    "logical_and" => args.input().logical_and(args.tensor("other")),
    "logical_or" => args.input().logical_or(args.tensor("other")),
    "logical_xor" => args.input().logical_xor(args.tensor("other")),
    "scalar_sub" => args.tensor("other").rsub(args.scalar("input")),
    "scalar_div" => args.tensor("other").rdiv(args.scalar("input")),
    "scalar_pow" => args.tensor("other").rpow(args.scalar("input")),
    "where" => args.tensor("condition").where_cond(args.input(), args.tensor("other")),
    "where_scalar" => args.tensor("condition").where_cond(args.input(), args.scalar("other")),
    "clamp" => clamp(args.input(), args.optional("min", Args::scalar), args.optional("max", Args::scalar)),
    "clamp_tensor" => clamp(args.input(), args.optional_tensor("min"), args.optional_tensor("max")),
    "lerp" => args.input().lerp(args.tensor("end"), args.tensor("weight")),
    "lerp_scalar" => args.input().lerp(args.tensor("end"), args.float("weight")),
    "masked_fill" => args.input().masked_fill(args.tensor("mask"), args.scalar("value")),
    "isclose" => {
        let tolerance = Tolerance::new(args.float("rtol"), args.float("atol")).with_equal_nan(args.get("equal_nan"));
        args.input().isclose(args.tensor("other"), tolerance)
    },
}

fn clamp<T: Operand>(input: &Tensor, low: Option<T>, high: Option<T>) -> Result<Tensor> {
    match (low, high) {
        (Some(low), Some(high)) => input.clamp(low..=high),
        (Some(low), None) => input.clamp(low..),
        (None, Some(high)) => input.clamp(..=high),
        (None, None) => panic!("a clamp without bounds does not compile"),
    }
}
