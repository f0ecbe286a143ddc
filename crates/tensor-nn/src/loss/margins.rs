//! Losses that push pairs and triples a margin apart.

use tensor_core::internal::{Expr, ensure, op, pointwise};
use tensor_core::{Result, Tensor};

use super::{Precision, Reduction};

/// `1 - cos` of two vectors where the target is 1, and `max(0, cos - margin)` where it is -1.
#[doc = example!(
    "let (a, b) = (Tensor::new([[1.0, 0.0]], &cpu)?, Tensor::new([[0.0, 1.0]], &cpu)?);",
    "assert_eq!(loss::CosineEmbedding::new().compute(&a, &b, &Tensor::new([1], &cpu)?)?.item::<f64>()?, 1.0);",
)]
#[derive(Clone, Debug)]
#[must_use]
pub struct CosineEmbedding {
    margin: f64,
    reduction: Reduction,
}

impl Default for CosineEmbedding {
    fn default() -> CosineEmbedding {
        CosineEmbedding::new()
    }
}

impl CosineEmbedding {
    /// A margin of 0.
    pub fn new() -> CosineEmbedding {
        CosineEmbedding { margin: 0.0, reduction: Reduction::Mean }
    }

    /// The cosine below which unlike vectors cost nothing.
    pub fn with_margin(self, margin: f64) -> CosineEmbedding {
        CosineEmbedding { margin, ..self }
    }

    /// What becomes of the losses. The default is their mean.
    pub fn with_reduction(self, reduction: Reduction) -> CosineEmbedding {
        CosineEmbedding { reduction, ..self }
    }

    /// Of vectors `[n, width]` and targets `[n]`, or of one pair without `n`.
    #[track_caller]
    pub fn compute(&self, first: &Tensor, second: &Tensor, target: &Tensor) -> Result<Tensor> {
        /// What PyTorch adds to each squared norm.
        const EPS: f64 = 1e-12;
        op("cosine_embedding", (first, second, target), || {
            let fits = target.rank() <= 1 && [first, second].iter().all(|vectors| vectors.rank() == target.rank() + 1);
            ensure!(fits, Shape, "expected vectors [n, width] and targets [n], or one pair and its target");
            let Precision { wide, result } = Precision::of(first, second)?;
            let (first, second) = (first.cast(wide)?, second.cast(wide)?);
            let sums = [first.mul(&second)?.sum(-1)?, first.square()?.sum(-1)?, second.square()?.sum(-1)?];
            let losses = pointwise([&sums[0], &sums[1], &sums[2], target], wide, |[product, a, b, target]| {
                let cosine = product / ((a + EPS) * (b + EPS)).sqrt();
                target.eq(1.0).select(1.0 - cosine, target.eq(-1.0).select(hinge(cosine - self.margin), 0.0))
            })?;
            self.reduction.apply(&losses, result)
        })
    }
}

/// `max(0, margin - target * (first - second))`: a target of 1 says that the first should be the greater.
#[doc = example!(
    "assert_eq!(loss::MarginRanking::new().compute(&Tensor::new([1.0], &cpu)?, &Tensor::new([3.0], &cpu)?, &Tensor::new([1], &cpu)?)?.item::<f64>()?, 2.0);",
)]
#[derive(Clone, Debug)]
#[must_use]
pub struct MarginRanking {
    margin: f64,
    reduction: Reduction,
}

impl Default for MarginRanking {
    fn default() -> MarginRanking {
        MarginRanking::new()
    }
}

impl MarginRanking {
    /// A margin of 0.
    pub fn new() -> MarginRanking {
        MarginRanking { margin: 0.0, reduction: Reduction::Mean }
    }

    /// The lead from which a pair costs nothing.
    pub fn with_margin(self, margin: f64) -> MarginRanking {
        MarginRanking { margin, ..self }
    }

    /// What becomes of the losses. The default is their mean.
    pub fn with_reduction(self, reduction: Reduction) -> MarginRanking {
        MarginRanking { reduction, ..self }
    }

    /// The three have one rank, and broadcast.
    #[track_caller]
    pub fn compute(&self, first: &Tensor, second: &Tensor, target: &Tensor) -> Result<Tensor> {
        op("margin_ranking", (first, second, target), || {
            ensure!(
                first.rank() == second.rank() && first.rank() == target.rank(),
                Shape,
                "the three must have one rank"
            );
            let Precision { wide, result } = Precision::of(first, second)?;
            let losses =
                pointwise([first, second, target], wide, |[a, b, target]| hinge(self.margin - target * (a - b)))?;
            self.reduction.apply(&losses, result)
        })
    }
}

/// `max(0, margin + d(anchor, positive) - d(anchor, negative))`, with distances along the last dimension.
#[doc = example!(
    "let (anchor, near, far) = (Tensor::new([0.0], &cpu)?, Tensor::new([1.0], &cpu)?, Tensor::new([9.0], &cpu)?);",
    "assert_eq!(loss::TripletMargin::new().compute(&anchor, &near, &far)?.item::<f64>()?, 0.0);",
)]
#[derive(Clone, Debug)]
#[must_use]
pub struct TripletMargin {
    margin: f64,
    p: f64,
    eps: f64,
    swap: bool,
    reduction: Reduction,
}

impl Default for TripletMargin {
    fn default() -> TripletMargin {
        TripletMargin::new()
    }
}

impl TripletMargin {
    /// A margin of 1, Euclidean distances, and an `eps` of 1e-6.
    pub fn new() -> TripletMargin {
        TripletMargin { margin: 1.0, p: 2.0, eps: 1e-6, swap: false, reduction: Reduction::Mean }
    }

    /// By how much the negative should be the further. It must be positive.
    pub fn with_margin(self, margin: f64) -> TripletMargin {
        TripletMargin { margin, ..self }
    }

    /// The order of the norm.
    pub fn with_p(self, p: f64) -> TripletMargin {
        TripletMargin { p, ..self }
    }

    /// What is added to each difference.
    pub fn with_eps(self, eps: f64) -> TripletMargin {
        TripletMargin { eps, ..self }
    }

    /// Whether the negative counts as near if it is near the positive.
    pub fn with_swap(self, swap: bool) -> TripletMargin {
        TripletMargin { swap, ..self }
    }

    /// What becomes of the losses. The default is their mean.
    pub fn with_reduction(self, reduction: Reduction) -> TripletMargin {
        TripletMargin { reduction, ..self }
    }

    /// The three have one rank, and broadcast.
    #[track_caller]
    pub fn compute(&self, anchor: &Tensor, positive: &Tensor, negative: &Tensor) -> Result<Tensor> {
        op("triplet_margin", (anchor, positive, negative), || {
            ensure!(
                anchor.rank() == positive.rank() && anchor.rank() == negative.rank(),
                Shape,
                "the three must have one rank"
            );
            ensure!(self.margin > 0.0, InvalidArgument, "the margin must be positive, not {}", self.margin);
            let Precision { wide, result } = Precision::of(anchor, positive)?;
            let distance =
                |a: &Tensor, b: &Tensor| pointwise([a, b], wide, |[a, b]| a - b + self.eps)?.vector_norm(self.p, -1);
            let mut far = distance(anchor, negative)?;
            if self.swap {
                far = far.minimum(distance(positive, negative)?)?;
            }
            let losses =
                pointwise([&distance(anchor, positive)?, &far], wide, |[near, far]| hinge(near + self.margin - far))?;
            self.reduction.apply(&losses, result)
        })
    }
}

fn hinge(x: Expr<'_>) -> Expr<'_> {
    x.le(0.0).select(0.0, x)
}
