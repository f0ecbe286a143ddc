//! Special functions, running extremes and statistics.

use crate::ops::args::Args;

table! { args;
    "asinh" => args.input().asinh(),
    "acosh" => args.input().acosh(),
    "atanh" => args.input().atanh(),
    "erfc" => args.input().erfc(),
    "erfinv" => args.input().erfinv(),
    "lgamma" => args.input().lgamma(),
    "digamma" => args.input().digamma(),
    "sinc" => args.input().sinc(),
    "selu" => args.input().selu(),
    "softsign" => args.input().softsign(),
    "logaddexp" => args.input().logaddexp(args.tensor("other")),
    "xlogy" => args.input().xlogy(args.tensor("other")),
    "hypot" => args.input().hypot(args.tensor("other")),
    "copysign" => args.input().copysign(args.tensor("other")),
    "fmax" => args.input().fmax(args.tensor("other")),
    "fmin" => args.input().fmin(args.tensor("other")),
    "cummax" => args.input().cummax(args.int("dim")),
    "cummin" => args.input().cummin(args.int("dim")),
    "logcumsumexp" => args.input().logcumsumexp(args.int("dim")),
    "logit" => args.input().logit(args.optional("eps", Args::float)),
    "celu" => args.input().celu(args.float("alpha")),
    "kthvalue" => over_dims!(args.input(), kthvalue(args.get("k")), args),
    "nansum" => over_dims!(args.input(), nansum(), args),
    "nanmean" => over_dims!(args.input(), nanmean(), args),
    "cov" => args.input().cov(args.get("correction"), args.optional_tensor("fweights"), args.optional_tensor("aweights")),
    "cdist" => args.tensor("x1").cdist(args.tensor("x2"), args.float("p")),
    "cosine_similarity" => args.tensor("x1").cosine_similarity(args.tensor("x2"), args.int("dim"), args.float("eps")),
}
