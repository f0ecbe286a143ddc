//! The losses.

use tensor_core::{Result, Tensor};
use tensor_nn::loss::{
    BinaryCrossEntropy, CosineEmbedding, CrossEntropy, Ctc, Distance, GaussianNll, KlDiv, MarginRanking, Nll,
    PoissonNll, Reduction, TripletMargin,
};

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
    "ctc_loss" => {
        let loss = Ctc::new().with_blank(args.get("blank")).with_zero_infinity(args.get("zero_infinity"));
        let [frames, lengths]: [Vec<usize>; 2] = ["input_lengths", "target_lengths"].map(|name| args.get(name));
        let log_probs = args.tensor("logits").log_softmax(-1)?;
        loss.with_reduction(reduction(args)).compute(&log_probs, args.tensor("targets"), &frames, &lengths)
    },
    "cosine_embedding_loss" => {
        let loss = CosineEmbedding::new().with_margin(args.float("margin")).with_reduction(reduction(args));
        loss.compute(args.tensor("input1"), args.tensor("input2"), args.tensor("target"))
    },
    "margin_ranking_loss" => {
        let loss = MarginRanking::new().with_margin(args.float("margin")).with_reduction(reduction(args));
        loss.compute(args.tensor("input1"), args.tensor("input2"), args.tensor("target"))
    },
    "triplet_margin_loss" => {
        let loss = TripletMargin::new().with_margin(args.float("margin")).with_p(args.float("p"));
        let loss = loss.with_eps(args.float("eps")).with_swap(args.get("swap")).with_reduction(reduction(args));
        loss.compute(args.tensor("anchor"), args.tensor("positive"), args.tensor("negative"))
    },
    "gaussian_nll_loss" => {
        let loss = GaussianNll::new().with_full(args.get("full")).with_eps(args.float("eps"));
        loss.with_reduction(reduction(args)).compute(args.input(), args.tensor("target"), args.tensor("var"))
    },
    "poisson_nll_loss" => {
        let loss = PoissonNll::new().with_log_input(args.get("log_input")).with_full(args.get("full"));
        loss.with_eps(args.float("eps")).with_reduction(reduction(args)).compute(args.input(), args.tensor("target"))
    },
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
