//! Unary functions and activations.

use tensor_core::Tensor;

use super::Args;

table! { args;
    "abs" => args.input().abs(),
    "neg" => args.input().neg(),
    "sign" => args.input().sign(),
    "ceil" => args.input().ceil(),
    "floor" => args.input().floor(),
    "trunc" => args.input().trunc(),
    "round" => args.input().round(),
    "exp" => args.input().exp(),
    "exp2" => args.input().exp2(),
    "expm1" => args.input().expm1(),
    "square" => args.input().square(),
    "reciprocal" => args.input().reciprocal(),
    "log" => args.input().log(),
    "log2" => args.input().log2(),
    "log10" => args.input().log10(),
    "log1p" => args.input().log1p(),
    "sqrt" => args.input().sqrt(),
    "rsqrt" => args.input().rsqrt(),
    "sin" => args.input().sin(),
    "cos" => args.input().cos(),
    "tan" => args.input().tan(),
    "atan" => args.input().atan(),
    "sinh" => args.input().sinh(),
    "cosh" => args.input().cosh(),
    "tanh" => args.input().tanh(),
    "erf" => args.input().erf(),
    "sigmoid" => args.input().sigmoid(),
    "asin" => args.input().asin(),
    "acos" => args.input().acos(),
    "ndtr" => args.input().ndtr(),
    "isnan" => args.input().isnan(),
    "isinf" => args.input().isinf(),
    "isfinite" => args.input().isfinite(),
    "logical_not" => args.input().logical_not(),
    "bitwise_not" => args.input().bitwise_not(),
    "relu" => args.input().relu(),
    "relu6" => args.input().relu6(),
    "silu" => args.input().silu(),
    "mish" => args.input().mish(),
    "hardswish" => args.input().hardswish(),
    "hardsigmoid" => args.input().hardsigmoid(),
    "logsigmoid" => args.input().logsigmoid(),
    "nan_to_num" => {
        let bound = |name| args.optional(name, Args::float);
        args.input().nan_to_num(args.float("nan"), bound("posinf"), bound("neginf"))
    },
    "cast" => args.input().cast(args.dtype()),
    "leaky_relu" => args.input().leaky_relu(args.float("negative_slope")),
    "elu" => args.input().elu(args.float("alpha")),
    "gelu" => {
        let variants: [(_, fn(&Tensor) -> _); 2] = [("none", Tensor::gelu), ("tanh", Tensor::gelu_tanh)];
        args.choice("approximate", variants)(args.input())
    },
    "softplus" => args.input().softplus(args.float("beta"), args.float("threshold")),
    "hardtanh" => args.input().hardtanh(args.float("min_val"), args.float("max_val")),
    "prelu" => args.input().prelu(args.tensor("weight")),
    "glu" => args.input().glu(args.int("dim")),
}
