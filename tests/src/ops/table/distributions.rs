//! The probability distributions.

use tensor_core::Result;
use tensor_nn::distributions::{Bernoulli, Beta, Categorical, Gamma, Normal};

use crate::ops::args::Args;

table! { args;
    "normal_log_prob" => normal(args, "")?.log_prob(args.tensor("value")),
    "normal_entropy" => normal(args, "")?.entropy(),
    "normal_kl_divergence" => normal(args, "p_")?.kl_divergence(&normal(args, "q_")?),
    "categorical_log_prob" => categorical(args, "logits")?.log_prob(args.tensor("value")),
    "categorical_entropy" => categorical(args, "logits")?.entropy(),
    "categorical_kl_divergence" => categorical(args, "p_logits")?.kl_divergence(&categorical(args, "q_logits")?),
    "bernoulli_log_prob" => Bernoulli::from_logits(args.tensor("logits"))?.log_prob(args.tensor("value")),
    "bernoulli_entropy" => Bernoulli::from_logits(args.tensor("logits"))?.entropy(),
    "beta_log_prob" => beta(args)?.log_prob(args.tensor("value")),
    "beta_entropy" => beta(args)?.entropy(),
    "gamma_log_prob" => Gamma::new(args.tensor("concentration"), args.tensor("rate"))?.log_prob(args.tensor("value")),
    "gamma_entropy" => Gamma::new(args.tensor("concentration"), args.tensor("rate"))?.entropy(),
}

fn normal(args: &Args, prefix: &str) -> Result<Normal> {
    Normal::new(args.tensor(&format!("{prefix}loc")), args.tensor(&format!("{prefix}scale")))
}

fn categorical(args: &Args, logits: &str) -> Result<Categorical> {
    Categorical::from_logits(args.tensor(logits))
}

fn beta(args: &Args) -> Result<Beta> {
    Beta::new(args.tensor("concentration1"), args.tensor("concentration0"))
}
