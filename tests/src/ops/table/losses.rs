//! The losses.

use tensor_core::{Result, Tensor};
use tensor_nn::loss::{BinaryCrossEntropy, CrossEntropy, Distance, KlDiv, Nll, Reduction};

use super::Args;

table! { args;
    "mse_loss" => distance(Distance::mse(), args),
    "l1_loss" => distance(Distance::l1(), args),
    "smooth_l1_loss" => distance(Distance::smooth_l1(args.float("beta")), args),
    "huber_loss" => distance(Distance::huber(args.float("delta")), args),
    "cross_entropy" => cross_entropy(CrossEntropy::new().with_ignore_index(args.int("ignore_index")), args),
    "cross_entropy_soft" => cross_entropy(CrossEntropy::new(), args),
    "nll_loss" => nll(args),
    "binary_cross_entropy" => binary(BinaryCrossEntropy::on_probabilities(), args),
    "binary_cross_entropy_with_logits" => {
        binary(with(BinaryCrossEntropy::on_logits(), BinaryCrossEntropy::with_pos_weight, args, "pos_weight"), args)
    },
    "kl_div" => kl_div(args),
}

fn reduction(args: &Args) -> Reduction {
    use Reduction::{BatchMean, Mean, None, Sum};
    args.choice("reduction", [("mean", Mean), ("sum", Sum), ("batchmean", BatchMean), ("none", None)])
}

/// Applies a builder to a tensor argument, unless that is null.
fn with<L>(loss: L, builder: fn(L, &Tensor) -> L, args: &Args, name: &str) -> L {
    args.optional_tensor(name).into_iter().fold(loss, builder)
}

fn distance(loss: Distance, args: &Args) -> Result<Tensor> {
    loss.with_reduction(reduction(args)).compute(args.input(), args.tensor("target"))
}

fn cross_entropy(loss: CrossEntropy, args: &Args) -> Result<Tensor> {
    let loss = with(loss, CrossEntropy::with_weight, args, "weight").with_reduction(reduction(args));
    loss.with_label_smoothing(args.float("label_smoothing")).compute(args.input(), args.tensor("target"))
}

fn nll(args: &Args) -> Result<Tensor> {
    let loss = with(Nll::new(), Nll::with_weight, args, "weight").with_reduction(reduction(args));
    loss.with_ignore_index(args.int("ignore_index")).compute(args.input(), args.tensor("target"))
}

fn binary(loss: BinaryCrossEntropy, args: &Args) -> Result<Tensor> {
    let loss = with(loss, BinaryCrossEntropy::with_weight, args, "weight").with_reduction(reduction(args));
    loss.compute(args.input(), args.tensor("target"))
}

fn kl_div(args: &Args) -> Result<Tensor> {
    let loss = KlDiv::new().with_log_target(args.get("log_target")).with_reduction(reduction(args));
    loss.compute(args.input(), args.tensor("target"))
}
