//! The forward pass of a recurrence.

#![allow(unsafe_code)]

use tensor_core::Result;
use tensor_core::backend::{Outcome, Recurrence, RecurrenceInputs, ViewMut};

use super::gates::{Gates, with_gates};
use super::schedule::{StepPart, TimeStep, for_each_part, time_steps};
use super::shared_rows::{SharedRows, prefetch_groups};
use super::weight::PackedWeight;
use crate::Cpu;
use crate::gemm::Matrix;
use crate::memory::contiguous_mut;
use crate::simd::{Simd, Vector, dispatch};

pub(crate) fn forward(
    cpu: &Cpu,
    recurrence: Recurrence<'_>,
    inputs: RecurrenceInputs<'_>,
    output: ViewMut<'_>,
    mut saved: Option<ViewMut<'_>>,
) -> Result<Outcome> {
    let (cell, batch, hidden) = (recurrence.cell, inputs.state.dims()[1], inputs.state.dims()[2]);
    let weight = cpu.read_as::<f32>(recurrence.weight)?;
    let weight = Matrix::row_major(&weight, [cell.gates() * hidden, hidden], hidden).transposed();
    let weight = PackedWeight::new(cpu, weight, hidden)?;
    let (projected, first_state) = (cpu.read_as::<f32>(inputs.projected)?, cpu.read_as::<f32>(inputs.state)?);
    let bias = inputs.bias.map(|bias| cpu.read_as::<f32>(bias)).transpose()?;
    let (mut relay, mut products) = (cpu.scratch(2 * batch * hidden)?, cpu.scratch(batch * cell.gates() * hidden)?);
    relay.chunks_exact_mut(batch * hidden).for_each(|half| half.copy_from_slice(&first_state[..batch * hidden]));
    let saved = saved.as_mut().map_or(&mut [][..], contiguous_mut);
    let steps = time_steps(&recurrence);
    let rounds: Vec<usize> = steps.iter().map(|step| step.sequences).collect();

    cpu.write_as::<f32>(Some(output), &mut |output| {
        let (output, state) = output.split_at_mut(output.len() - first_state.len());
        state.copy_from_slice(&first_state);
        let pass = ForwardPass {
            batch,
            hidden,
            steps: &steps,
            weight: &weight,
            projected: &projected,
            bias: bias.as_deref(),
            relay: SharedRows::new(&mut relay, 1, hidden),
            products: SharedRows::new(&mut products, cell.gates(), hidden),
            state: SharedRows::new(state, 1, hidden),
            output: SharedRows::new(output, 1, hidden),
            saved: SharedRows::new(saved, cell.saved(), hidden),
        };
        for_each_part(cpu, &recurrence, &rounds, &|part| {
            // SAFETY: `for_each_part` hands out the parts as both methods require.
            unsafe {
                pass.project(&part, cell.gates());
                with_gates!(cell, G => dispatch!(cpu.isa, S => pass.advance::<G, <S as Simd>::F32>(&part)));
            }
        });
    })
}

/// # Safety
///
/// Its methods write only a part's own sequences and units, and read other units only as the round before left them.
/// So parts that run at once must not overlap, and must be of one round if they share a sequence.
struct ForwardPass<'a> {
    batch: usize,
    hidden: usize,
    steps: &'a [TimeStep],
    weight: &'a PackedWeight,
    projected: &'a [f32],
    bias: Option<&'a [f32]>,
    /// The hidden states, twice: a round reads one half and writes the other.
    relay: SharedRows<'a>,
    products: SharedRows<'a>,
    state: SharedRows<'a>,
    output: SharedRows<'a>,
    saved: SharedRows<'a>,
}

impl ForwardPass<'_> {
    unsafe fn project(&self, StepPart { round, sequences, units }: &StepPart, gates: usize) {
        // SAFETY: this round writes only the other half of the relay, and these products are the part's own.
        unsafe {
            let hidden = self.relay.whole_rows(round % 2 * self.batch + sequences.start, sequences.len());
            for gate in 0..gates {
                self.weight.multiply(hidden, gate, units, self.products.block(sequences, gate, units), false);
            }
        }
    }

    #[inline(always)]
    unsafe fn advance<G: Gates, V: Vector<Scalar = f32>>(&self, part: &StepPart) {
        let (gates, states) = (G::CELL.gates(), G::CELL.states());
        for sequence in part.sequences.clone() {
            let row = self.steps[part.round].first_row + sequence;
            let next_row = self.steps.get(part.round + 1).map_or(row, |next| next.first_row + sequence);
            let projected = &self.projected[row * gates * self.hidden..];
            for first in part.units.clone().step_by(V::LANES) {
                let units = &(first..part.units.end.min(first + V::LANES));
                prefetch_groups(
                    self.projected.as_ptr().wrapping_add(next_row * gates * self.hidden + first),
                    gates,
                    self.hidden,
                );
                self.output.prefetch(next_row, 1, first);
                let (mut from_input, mut from_hidden, mut old) = ([V::zero(); 4], [V::zero(); 4], [V::zero(); 2]);
                // SAFETY: all are the part's own elements, and each slice ends with its statement.
                unsafe {
                    for gate in 0..gates {
                        let at = gate * self.hidden + first;
                        from_input[gate] = V::load_partial(&projected[at..][..units.len()]);
                        from_hidden[gate] = V::load_partial(self.products.units(sequence, gate, units));
                        if let Some(bias) = self.bias {
                            from_hidden[gate] = from_hidden[gate] + V::load_partial(&bias[at..][..units.len()]);
                        }
                    }
                    for (kind, old) in old[..states].iter_mut().enumerate() {
                        *old = V::load_partial(self.state.units(kind * self.batch + sequence, 0, units));
                    }
                    let (new, activations) = G::forward(from_input, from_hidden, old);
                    new[0].store_partial(self.relay.units((part.round + 1) % 2 * self.batch + sequence, 0, units));
                    new[0].store_partial(self.output.units(row, 0, units));
                    for (kind, new) in new[..states].iter().enumerate() {
                        new.store_partial(self.state.units(kind * self.batch + sequence, 0, units));
                    }
                    if !self.saved.is_empty() {
                        self.saved.prefetch(next_row, G::CELL.saved(), first);
                        for group in 0..G::CELL.saved() {
                            let value = if group < states { old[group] } else { activations[group - states] };
                            value.store_partial(self.saved.units(row, group, units));
                        }
                    }
                }
            }
        }
    }
}
