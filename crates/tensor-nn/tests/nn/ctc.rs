//! CTC, against the sum over every path, and what it refuses.

use tensor_core::{Result, Tensor};
use tensor_nn::loss::{Ctc, Reduction};

use crate::fixture::*;

const FRAMES: usize = 5;
const CLASSES: usize = 3;

/// The loss of one row of `log_probs`, from every sequence of classes that reads as `text`.
fn over_all_paths(log_probs: &Tensor, frames: usize, text: &[usize], blank: usize) -> Result<Tensor> {
    let mut likelihoods = Vec::new();
    for number in 0..CLASSES.pow(frames as u32) {
        let path: Vec<usize> = (0..frames).map(|frame| number / CLASSES.pow(frame as u32) % CLASSES).collect();
        let mut read = path.clone();
        read.dedup();
        read.retain(|&class| class != blank);
        if read == text {
            let steps = path.iter().enumerate().map(|(frame, &class)| log_probs.get([frame, class]));
            likelihoods.push(Tensor::stack(&steps.collect::<Result<Vec<_>>>()?, 0)?.sum(..)?.exp()?);
        }
    }
    Tensor::stack(&likelihoods, 0)?.sum(..)?.log()?.neg()
}

#[test]
fn losses_and_gradients_are_those_of_all_paths_with_any_blank_and_unequal_lengths() -> Result<()> {
    let log_probs = wave(&[FRAMES, 4, CLASSES], 0.3).log_softmax(-1)?.detach().requires_grad()?;
    for [blank, a, b] in [[0, 1, 2], [1, 0, 2], [2, 1, 0]] {
        let (texts, frames) = ([vec![a, a, b], vec![b], vec![], vec![b, a]], [5, 3, 2, 4]);
        let padded = texts.iter().flat_map(|text| (0..3).map(|place| *text.get(place).unwrap_or(&blank) as i64));
        let targets = Tensor::from_vec(padded.collect(), [4, 3], log_probs.device())?;
        let criterion = Ctc::new().with_blank(blank).with_reduction(Reduction::None);
        let got = criterion.compute(&log_probs, &targets, &frames, &texts.each_ref().map(Vec::len))?;
        let want = (0..4).map(|row| over_all_paths(&log_probs.select(1, row)?, frames[row], &texts[row], blank));
        let want = Tensor::stack(&want.collect::<Result<Vec<_>>>()?, 0)?;
        assert_close(&got, &values(&want), 1e-12);
        assert_close(&got.sum(..)?.backward()?[&log_probs], &values(&want.sum(..)?.backward()?[&log_probs]), 1e-12);
    }
    Ok(())
}

#[test]
fn a_blank_in_a_text_and_a_batch_that_comes_first_are_refused() -> Result<()> {
    let log_probs = wave(&[FRAMES, 2, CLASSES], 0.0).log_softmax(-1)?;
    let targets = Tensor::new([[1, 2], [1, 0]], log_probs.device())?;
    let loss = |criterion: Ctc, targets: &Tensor, lengths| criterion.compute(&log_probs, targets, &[5, 5], lengths);
    loss(Ctc::new(), &targets, &[2, 1])?;
    assert_refused(loss(Ctc::new(), &targets, &[2, 2]), "cannot hold the blank");
    assert_refused(loss(Ctc::new(), &targets.reshape(-1)?, &[2, 2]), "cannot hold the blank");
    assert_refused(loss(Ctc::new().with_blank(2), &targets, &[2, 1]), "cannot hold the blank");
    let batch_first = Ctc::new().compute(&log_probs.transpose(0, 1)?, &targets, &[5, 5], &[2, 1]);
    assert_refused(batch_first, "[frames, batch, classes] has a batch of 5");
    Ok(())
}
