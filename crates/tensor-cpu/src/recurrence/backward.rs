//! The backward pass of a recurrence, through time.

#![allow(unsafe_code)]

use tensor_core::Result;
use tensor_core::backend::{Outcome, Recurrence, RecurrenceGradients, View};

use super::gates::{Gates, with_gates};
use super::schedule::{StepPart, TimeStep, for_each_part, time_steps};
use super::shared_rows::{SharedRows, prefetch_groups};
use super::weight::PackedWeight;
use crate::Cpu;
use crate::gemm::Matrix;
use crate::memory::{contiguous, contiguous_mut};
use crate::simd::{Simd, Vector, dispatch};

pub(crate) fn backward(
    cpu: &Cpu,
    recurrence: Recurrence<'_>,
    saved: View<'_>,
    grad: View<'_>,
    mut gradients: RecurrenceGradients<'_>,
) -> Result<Outcome> {
    let (cell, batch, hidden) = (recurrence.cell, gradients.state.dims()[1], gradients.state.dims()[2]);
    let (weight, grad) = (cpu.read_as::<f32>(recurrence.weight)?, cpu.read_as::<f32>(grad)?);
    let weight = PackedWeight::new(cpu, Matrix::row_major(&weight, [cell.gates() * hidden, hidden], hidden), hidden)?;
    let of_state = contiguous_mut::<f32>(&mut gradients.state);
    let (of_output, of_last_state) = grad.split_at(grad.len() - of_state.len());
    of_state.copy_from_slice(of_last_state);
    let of_from_hidden = gradients.from_hidden.as_mut().map(contiguous_mut);
    let mut steps = time_steps(&recurrence);
    steps.reverse();
    let pass = BackwardPass {
        batch,
        hidden,
        steps: &steps,
        weight: &weight,
        saved: contiguous(&saved),
        of_output,
        of_state: SharedRows::new(of_state, 1, hidden),
        of_projected: SharedRows::new(contiguous_mut(&mut gradients.projected), cell.gates(), hidden),
        of_from_hidden: of_from_hidden.map(|gradient| SharedRows::new(gradient, cell.gates(), hidden)),
    };

    // A round ends one step and begins the next, so that the threads meet once for each.
    let sequences = |step: Option<usize>| step.and_then(|step| steps.get(step)).map_or(0, |step| step.sequences);
    let rounds = (0..=steps.len()).map(|round| sequences(round.checked_sub(1)).max(sequences(Some(round))));
    for_each_part(cpu, &recurrence, &rounds.collect::<Vec<_>>(), &|part| {
        // SAFETY: `for_each_part` hands out the parts as both methods require.
        unsafe {
            pass.through_projection(&part);
            with_gates!(cell, G => dispatch!(cpu.isa, S => pass.through_gates::<G, <S as Simd>::F32>(&part)));
        }
    });
    Ok(Outcome::Done)
}

/// # Safety
///
/// Its methods write only a part's own sequences and units, and read other units only as the round before left them.
/// So parts that run at once must not overlap, and must be of one round if they share a sequence.
struct BackwardPass<'a> {
    batch: usize,
    hidden: usize,
    /// In the order of this pass.
    steps: &'a [TimeStep],
    weight: &'a PackedWeight,
    saved: &'a [f32],
    of_output: &'a [f32],
    of_state: SharedRows<'a>,
    of_projected: SharedRows<'a>,
    of_from_hidden: Option<SharedRows<'a>>,
}

impl BackwardPass<'_> {
    /// Adds what flows through the projection of the round before to the hidden state's gradient.
    unsafe fn through_projection(&self, part: &StepPart) {
        let Some(step) = part.round.checked_sub(1).map(|round| self.steps[round]) else { return };
        let sequences = part.sequences.start..part.sequences.end.min(step.sequences);
        if !sequences.is_empty() {
            let of_from_hidden = self.of_from_hidden.as_ref().unwrap_or(&self.of_projected);
            // SAFETY: the round before has finished these rows, and the block is the part's own.
            unsafe {
                let left = of_from_hidden.whole_rows(step.first_row + sequences.start, sequences.len());
                self.weight.multiply(left, 0, &part.units, self.of_state.block(&sequences, 0, &part.units), true);
            }
        }
    }

    #[inline(always)]
    fn prefetch<G: Gates>(&self, row: usize, unit: usize) {
        for (input, groups) in [(self.saved, G::CELL.saved()), (self.of_output, 1)] {
            prefetch_groups(input.as_ptr().wrapping_add(row * groups * self.hidden + unit), groups, self.hidden);
        }
        for output in [&self.of_projected].into_iter().chain(&self.of_from_hidden) {
            output.prefetch(row, G::CELL.gates(), unit);
        }
    }

    #[inline(always)]
    unsafe fn through_gates<G: Gates, V: Vector<Scalar = f32>>(&self, part: &StepPart) {
        let (Some(step), states) = (self.steps.get(part.round), G::CELL.states()) else { return };
        for sequence in part.sequences.start..part.sequences.end.min(step.sequences) {
            let row = step.first_row + sequence;
            let next_row = self.steps.get(part.round + 1).map_or(row, |next| next.first_row + sequence);
            let (saved, of_output) =
                (&self.saved[row * G::CELL.saved() * self.hidden..], &self.of_output[row * self.hidden..]);
            for first in part.units.clone().step_by(V::LANES) {
                let units = &(first..part.units.end.min(first + V::LANES));
                self.prefetch::<G>(next_row, first);
                let (mut old, mut activations, mut grad) = ([V::zero(); 2], [V::zero(); 4], [V::zero(); 2]);
                for group in 0..G::CELL.saved() {
                    let value = if group < states { &mut old[group] } else { &mut activations[group - states] };
                    *value = V::load_partial(&saved[group * self.hidden + first..][..units.len()]);
                }
                // SAFETY: all are the part's own elements, and each slice ends with its statement.
                unsafe {
                    for (kind, grad) in grad[..states].iter_mut().enumerate() {
                        *grad = V::load_partial(self.of_state.units(kind * self.batch + sequence, 0, units));
                    }
                    grad[0] = grad[0] + V::load_partial(&of_output[units.clone()]);
                    let gradients = G::backward(old, activations, grad);
                    for (kind, gradient) in gradients.state[..states].iter().enumerate() {
                        gradient.store_partial(self.of_state.units(kind * self.batch + sequence, 0, units));
                    }
                    for gate in 0..G::CELL.gates() {
                        gradients.from_input[gate].store_partial(self.of_projected.units(row, gate, units));
                        if let Some(of_from_hidden) = &self.of_from_hidden {
                            gradients.from_hidden[gate].store_partial(of_from_hidden.units(row, gate, units));
                        }
                    }
                }
            }
        }
    }
}
