//! Fourier transforms whose lengths have small factors. Core turns any other length into those.

mod lanes;
mod long;
mod stockham;

use lanes::{Batch, LONGEST};
use tensor_core::backend::{Fourier, FourierKind, Outcome, View, ViewMut};
use tensor_core::{DType, Result};

use crate::Cpu;
use crate::memory::{contiguous, contiguous_mut};
use crate::simd::Real;

/// Fewer signals would leave most lanes idle, so each is split into many.
const FEWEST_SIGNALS: usize = 8;
/// A shorter signal would not pay for the tables of that.
const SHORTEST_SPLIT: usize = 1024;

pub(crate) fn transform(cpu: &Cpu, fourier: Fourier, input: View<'_>, output: ViewMut<'_>) -> Result<Outcome> {
    let is_even = is_complex(fourier) || fourier.length.is_multiple_of(2);
    if !is_even || !stockham::has_radices(points(fourier)) {
        return Ok(Outcome::Declined);
    }
    if input.dtype == DType::F64 {
        run::<f64>(cpu, fourier, input, output)
    } else {
        run::<f32>(cpu, fourier, input, output)
    }
}

fn is_complex(fourier: Fourier) -> bool {
    matches!(fourier.kind, FourierKind::Forward | FourierKind::Inverse)
}

/// Real samples are taken in pairs, as a complex signal of half the length.
fn points(fourier: Fourier) -> usize {
    if is_complex(fourier) { fourier.length } else { fourier.length / 2 }
}

fn run<T: Real>(cpu: &Cpu, fourier: Fourier, input: View<'_>, mut output: ViewMut<'_>) -> Result<Outcome> {
    let (outer, inner) = (input.dims()[0], if is_complex(fourier) { input.dims()[2] } else { 1 });
    let (source, target, points) = (contiguous::<T>(&input), contiguous_mut::<T>(&mut output), points(fourier));
    let splits = inner == 1 && (points > LONGEST || (outer < FEWEST_SIGNALS && points >= SHORTEST_SPLIT));
    match splits.then(|| long::factors(points)).flatten() {
        Some(factors) => long::transform(cpu, fourier, factors, outer, source, target)?,
        None if points <= LONGEST => {
            Batch { fourier, signals: outer * inner, inner: [inner; 2], twiddles: None }
                .transform(cpu, source, target)?;
        }
        None => return Ok(Outcome::Declined),
    }
    Ok(Outcome::Done)
}
