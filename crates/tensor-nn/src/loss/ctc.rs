//! Connectionist temporal classification: the likelihood of a text, summed over all ways to align it with frames.
//!
//! A text of `n` labels has `2 n + 1` states: its labels, and a blank before, between and after them.

use tensor_core::internal::{alignment_paths, bail, ensure, op, pointwise, record_linear, require, without_derivative};
use tensor_core::{DType, Result, Tensor, no_grad};

use super::{Precision, Reduction};

const IMPOSSIBLE: f64 = f64::NEG_INFINITY;

/// The negative log-likelihood of texts under a class for each frame. The mean first divides each loss by its text's
/// length. As in PyTorch, it has no second derivative.
#[doc = example!(
    "let (frames, text) = (Tensor::zeros([2, 1, 2], DType::F64, &cpu)?.log_softmax(-1)?, Tensor::new([[1]], &cpu)?);",
    "let loss = loss::Ctc::new().compute(&frames, &text, &[2], &[1])?;",
    "assert!(loss.allclose(-0.75f64.ln(), Tolerance::default())?);",
)]
#[doc(alias("CTCLoss", "ctc_loss"))]
#[derive(Clone, Debug)]
#[must_use]
pub struct Ctc {
    blank: usize,
    zero_infinity: bool,
    reduction: Reduction,
}

impl Default for Ctc {
    fn default() -> Ctc {
        Ctc::new()
    }
}

impl Ctc {
    /// With class 0 as the blank.
    pub fn new() -> Ctc {
        Ctc { blank: 0, zero_infinity: false, reduction: Reduction::Mean }
    }

    /// The class that stands for no label.
    pub fn with_blank(self, blank: usize) -> Ctc {
        Ctc { blank, ..self }
    }

    /// Whether a text that is too long for its frames gets a loss and a gradient of 0, rather than infinity and NaN.
    pub fn with_zero_infinity(self, zero_infinity: bool) -> Ctc {
        Ctc { zero_infinity, ..self }
    }

    /// What becomes of the losses. The default is their mean.
    pub fn with_reduction(self, reduction: Reduction) -> Ctc {
        Ctc { reduction, ..self }
    }

    /// `log_probs` are `[frames, batch, classes]`, so transpose the output of a network that has the batch first.
    /// `targets` are integers: `[batch, longest]` with any padding, or all texts one after another. A text that holds
    /// the blank is an error.
    #[track_caller]
    pub fn compute(
        &self,
        log_probs: &Tensor,
        targets: &Tensor,
        frame_counts: &[usize],
        target_lengths: &[usize],
    ) -> Result<Tensor> {
        op("ctc", (log_probs, targets), || {
            let ((frames, batch, classes), Precision { wide, result }) =
                (log_probs.dims3()?, Precision::of(log_probs, log_probs)?);
            ensure!(log_probs.numel() > 0, Shape, "the log-probabilities are empty");
            ensure!(self.blank < classes, Index, "the blank {} is not among {classes} classes", self.blank);
            let (counts, lengths) = (frame_counts.len(), target_lengths.len());
            ensure!(
                counts == batch && lengths == batch,
                Shape,
                "[frames, batch, classes] has a batch of {batch}, but there are {counts} frame counts and {lengths} lengths"
            );
            ensure!(frame_counts.iter().all(|&count| count <= frames), Shape, "a number of frames exceeds {frames}");
            let trellis = Trellis::new(targets, frame_counts, target_lengths, self.blank)?;
            require(
                &trellis.labels.ge(0)?.logical_and(trellis.labels.lt(classes)?)?,
                "a target must be one of the classes",
            )?;

            let log_probs = log_probs.cast(wide)?;
            let mut losses = trellis.losses(&log_probs, self.zero_infinity)?;
            if self.reduction == Reduction::Mean {
                losses =
                    losses.div(table(&log_probs, [1, batch], |_, text| target_lengths[text].max(1))?.squeeze(0)?)?;
            }
            self.reduction.apply(&losses, result)
        })
    }
}

/// `i64` `[rows, columns]`, on the device of `like`.
fn table(like: &Tensor, [rows, columns]: [usize; 2], entry: impl Fn(usize, usize) -> usize) -> Result<Tensor> {
    let entries = (0..rows * columns).map(|place| entry(place / columns, place % columns) as i64);
    Tensor::from_vec(entries.collect(), [rows, columns], like.device())
}

struct Trellis {
    /// The class of each state, `[batch, states]`.
    labels: Tensor,
    frame_counts: Vec<usize>,
    state_counts: Vec<usize>,
}

impl Trellis {
    fn new(targets: &Tensor, frame_counts: &[usize], lengths: &[usize], blank: usize) -> Result<Trellis> {
        ensure!(targets.dtype().is_integer(), DType, "the targets must be integers");
        let (longest, total) =
            (lengths.iter().copied().max().unwrap_or(0), lengths.iter().copied().fold(0, usize::saturating_add));
        let starts: Vec<usize> = match *targets.dims() {
            [rows, width] if rows == lengths.len() && longest <= width => (0..rows).map(|row| row * width).collect(),
            [count] if count == total => {
                lengths.iter().scan(0, |end, length| Some(std::mem::replace(end, *end + length))).collect()
            }
            _ => bail!(Shape, "the targets must be [{}, at least {longest}] or [{total}]", lengths.len()),
        };
        let is_label = |text: usize, state: usize| state % 2 == 1 && state / 2 < lengths[text];
        let places = table(targets, [lengths.len(), 2 * longest + 1], |text, state| {
            if is_label(text, state) { 1 + starts[text] + state / 2 } else { 0 }
        })?;
        let labels = targets.cast(DType::I64)?.reshape(-1)?.pad([1, 0], blank)?.take(&places)?;
        let rule = "a text cannot hold the blank; number the labels from 1, or choose another with `with_blank`";
        require(&labels.ne(blank)?.logical_or(places.eq(0)?)?, rule)?;
        Ok(Trellis {
            labels,
            frame_counts: frame_counts.into(),
            state_counts: lengths.iter().map(|length| 2 * length + 1).collect(),
        })
    }

    fn losses(self, log_probs: &Tensor, zero_infinity: bool) -> Result<Tensor> {
        let (frames, (batch, states)) = (log_probs.size(0)?, self.labels.dims2()?);
        let emissions = log_probs.gather(2, &self.labels.expand([frames, batch, states])?)?;
        let forward = no_grad(|| paths(&emissions, &self.labels))?;

        // A path ends in the last label or in the blank after it.
        let place = |text: usize, back: usize| {
            (self.frame_counts[text] * batch + text) * states + self.state_counts[text].saturating_sub(back + 1)
        };
        let (ends, counts) = (
            forward.take(&table(log_probs, [2, batch], |back, text| place(text, back))?)?,
            table(log_probs, [1, batch], |_, text| self.state_counts[text])?,
        );
        let likelihoods =
            pointwise([&ends.get(0)?, &ends.get(1)?, &counts.get(0)?], ends.dtype(), |[blank, label, count]| {
                count.gt(1.0).select(blank.logaddexp(label), blank)
            })?;
        let losses =
            pointwise(
                [&likelihoods],
                ends.dtype(),
                |[x]| if zero_infinity { x.eq(IMPOSSIBLE).select(0.0, -x) } else { -x },
            )?;

        let saved = emissions.clone();
        Ok(record_linear(losses, [Some(&emissions), None], move |_, grad| {
            let shares = no_grad(|| self.shares(&saved, &forward, &likelihoods, zero_infinity))?;
            without_derivative(shares, &saved).mul(grad.neg()?.unsqueeze(1)?)
        }))
    }

    /// The share of a text's paths that are in each state at each frame.
    fn shares(
        &self,
        emissions: &Tensor,
        forward: &Tensor,
        likelihoods: &Tensor,
        zero_infinity: bool,
    ) -> Result<Tensor> {
        let (frames, batch, states) = emissions.dims3()?;
        // The paths from the end are the paths of each text and its frames in reverse.
        let reversed = |count: usize, place: usize| if place < count { count - 1 - place } else { place };
        let frame_order = table(emissions, [frames, batch], |frame, text| reversed(self.frame_counts[text], frame))?;
        let state_order = table(emissions, [batch, states], |text, state| reversed(self.state_counts[text], state))?;
        let in_reverse = |values: &Tensor| {
            values
                .gather(0, &frame_order.unsqueeze(2)?.expand(values.shape())?)?
                .gather(2, &state_order.expand(values.shape())?)
        };
        let backward =
            in_reverse(&paths(&in_reverse(emissions)?, &self.labels.gather(1, &state_order)?)?.narrow(0, 1, frames)?)?;

        let has_frame = table(emissions, [frames, batch], |frame, text| usize::from(frame < self.frame_counts[text]))?
            .cast(emissions.dtype())?;
        let has_state = table(emissions, [batch, states], |text, state| usize::from(state < self.state_counts[text]))?
            .cast(emissions.dtype())?;
        let args = [
            &forward.narrow(0, 1, frames)?,
            &backward,
            emissions,
            &likelihoods.unsqueeze(1)?,
            &has_frame.unsqueeze(2)?,
            &has_state,
        ];
        pointwise(args, emissions.dtype(), |[forward, backward, emission, total, has_frame, has_state]| {
            let share = emission.eq(IMPOSSIBLE).select(0.0, (forward + backward - emission - total).exp());
            let undefined = if zero_infinity { 0.0 } else { f64::NAN };
            has_frame.and(has_state).select(total.eq(IMPOSSIBLE).select(undefined, share), 0.0)
        })
    }
}

/// The logarithm of the summed probability of the paths that are in each state after 0, 1, .. frames.
fn paths(emissions: &Tensor, labels: &Tensor) -> Result<Tensor> {
    let ((frames, batch, states), dtype) = (emissions.dims3()?, emissions.dtype());
    // Two impossible states before each text's own let the whole batch be one vector, and keep the texts apart.
    let guarded = |values: &Tensor, filler: f64| values.pad([2, 0], filler)?.flatten(-2, -1);
    // A blank may be skipped between unlike labels. Two states before a blank is a blank.
    let may_skip = labels.ne(labels.pad([2, 0], -1)?.narrow(1, 0, states)?)?;
    let skip_cost =
        guarded(&pointwise([&may_skip], dtype, |[may_skip]| may_skip.select(0.0, IMPOSSIBLE))?, IMPOSSIBLE)?;
    let start = Tensor::zeros([batch, 1], dtype, emissions.device())?.pad([0, states - 1], IMPOSSIBLE)?;
    alignment_paths(&guarded(&start, IMPOSSIBLE)?, &guarded(emissions, IMPOSSIBLE)?, &skip_cost)?
        .reshape([frames + 1, batch, states + 2])?
        .narrow(2, 2, states)
}
