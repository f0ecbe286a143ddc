//! Reductions and sorting.

use tensor_core::{Keep, QuantileMethod};

use super::Args;

/// Evaluates `$call` with `$dims` as the case's `dim` and `keepdim` spell it. Each spelling has its own type.
macro_rules! over {
    ($args:ident, |$dims:ident| $call:expr) => {
        match ($args.optional("dim", Args::ints), $args.get("keepdim")) {
            (Some($dims), false) => $call,
            (Some(dims), true) => {
                let $dims = Keep(dims);
                $call
            }
            (None, false) => {
                let $dims = ..;
                $call
            }
            (None, true) => {
                let $dims = Keep(..);
                $call
            }
        }
    };
}

const QUANTILE_METHODS: [(&str, QuantileMethod); 5] = [
    ("linear", QuantileMethod::Linear),
    ("lower", QuantileMethod::Lower),
    ("higher", QuantileMethod::Higher),
    ("nearest", QuantileMethod::Nearest),
    ("midpoint", QuantileMethod::Midpoint),
];

table! { args;
    "sum" => over!(args, |dims| args.input().sum(dims)),
    "mean" => over!(args, |dims| args.input().mean(dims)),
    "prod" => over!(args, |dims| args.input().prod(dims)),
    "amax" => over!(args, |dims| args.input().amax(dims)),
    "amin" => over!(args, |dims| args.input().amin(dims)),
    "max_dim" => over!(args, |dims| args.input().max_dim(dims)),
    "min_dim" => over!(args, |dims| args.input().min_dim(dims)),
    "argmax" => over!(args, |dims| args.input().argmax(dims)),
    "argmin" => over!(args, |dims| args.input().argmin(dims)),
    "logsumexp" => over!(args, |dims| args.input().logsumexp(dims)),
    "any" => over!(args, |dims| args.input().any(dims)),
    "all" => over!(args, |dims| args.input().all(dims)),
    "var" => over!(args, |dims| args.input().var_with_correction(dims, args.get("correction"))),
    "std" => over!(args, |dims| args.input().std_with_correction(dims, args.get("correction"))),
    "median" => over!(args, |dims| args.input().median_dim(dims)),
    "quantile" => {
        let method = args.choice("interpolation", QUANTILE_METHODS);
        over!(args, |dims| args.input().quantile(args.float("q"), dims, method))
    },
    "vector_norm" => over!(args, |dims| args.input().vector_norm(args.float("ord"), dims)),
    "count_nonzero" => args.input().count_nonzero(args.ints("dim")),
    "sum_to_size" => args.input().sum_to_size(args.ints("size")),
    "cumsum" => args.input().cumsum(args.int("dim")),
    "cumprod" => args.input().cumprod(args.int("dim")),
    "sort" => args.input().sort(args.int("dim"), args.get("descending")),
    "argsort" => args.input().argsort(args.int("dim"), args.get("descending")),
    "topk" => args.input().topk(args.get("k"), args.int("dim"), args.get("largest")),
}
