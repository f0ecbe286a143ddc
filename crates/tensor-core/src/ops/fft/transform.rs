//! The transform along one dimension: a backend's kernel, or else smaller transforms and products.

use std::f64::consts::TAU;

use super::super::stft::float_table;
use crate::autograd::{Retention, record};
use crate::backend::{Fourier, FourierKind, Layout};
use crate::error::Result;
use crate::value::Fresh;
use crate::{Tensor, no_grad};

/// Up to this length a transform is a product with a table, which costs a GPU less than one more round of transposes.
const LONGEST_PRODUCT: usize = 32;

/// `input` has the size that `fourier` reads along `dim`.
pub(super) fn transform(input: &Tensor, dim: usize, fourier: Fourier) -> Result<Tensor> {
    let kind = match fourier.kind {
        FourierKind::Forward => FourierKind::Inverse,
        FourierKind::Inverse => FourierKind::Forward,
        FourierKind::FromReal { interior } => FourierKind::ToReal { interior },
        FourierKind::ToReal { interior } => FourierKind::FromReal { interior },
    };
    let output = no_grad(|| match kind {
        FourierKind::Forward | FourierKind::Inverse => complex(input, dim, fourier),
        _ => real(&input.transpose(dim, -1)?, fourier)?.transpose(dim, -1),
    })?;
    Ok(record(output.detach(), input, Retention::Keep, move |step| {
        transform(step.grad, dim, Fourier { kind, ..fourier })
    }))
}

/// The backend's, on floats that it sees in the shapes `from` and `to`.
fn by_kernel(input: &Tensor, from: &[usize], to: &[usize], fourier: Fourier) -> Result<Option<Tensor>> {
    let (input, layout) = (input.contiguous()?.reshaped(from)?, Layout::contiguous(to));
    let mut output = Fresh::new(to, input.dtype(), input.device())?;
    let is_done = output.is_empty()
        || input
            .device()
            .try_launch("fft", |backend| backend.fft(fourier, input.input()?, output.view_mut_as(&layout)))?;
    Ok(is_done.then(|| output.finish()))
}

/// Along the last dimension.
fn real(input: &Tensor, fourier @ Fourier { length, .. }: Fourier) -> Result<Tensor> {
    let (last, bins) = (input.rank() - 1, length / 2 + 1);
    let (batch, rows) = (&input.dims()[..last], input.dims()[..last].iter().product());
    let weights = |interior: f64| {
        let weight = |bin: usize| if bin == 0 || 2 * bin == length { 1.0 } else { interior };
        float_table(&[bins], input.dtype().real(), input.device(), weight)
    };
    match fourier.kind {
        FourierKind::FromReal { interior } => match by_kernel(input, &[rows, length], &[rows, bins, 2], fourier)? {
            Some(output) => output.view_as_complex()?.reshaped(&[batch, &[bins]].concat()),
            None => {
                let all = complex(
                    &input.cast(input.dtype().complex())?,
                    last,
                    Fourier { kind: FourierKind::Forward, ..fourier },
                )?;
                let kept = all.narrow(last, 0, bins)?;
                if interior == 1.0 { kept.copy() } else { kept.mul(weights(interior)?) }
            }
        },
        FourierKind::ToReal { interior } => {
            match by_kernel(&input.view_as_real()?, &[rows, bins, 2], &[rows, length], fourier)? {
                Some(output) => output.reshaped(&[batch, &[length]].concat()),
                None => {
                    let padded = input.mul(weights(interior)?)?.fitted(last, length)?;
                    complex(&padded, last, Fourier { kind: FourierKind::Inverse, ..fourier })?.real()?.copy()
                }
            }
        }
        _ => complex(input, last, fourier),
    }
}

fn complex(input: &Tensor, dim: usize, fourier @ Fourier { length, scale, kind }: Fourier) -> Result<Tensor> {
    let dims = [input.dims()[..dim].iter().product(), length, input.dims()[dim + 1..].iter().product(), 2];
    if let Some(output) = by_kernel(&input.view_as_real()?, &dims, &dims, fourier)? {
        return output.view_as_complex()?.reshaped(input.dims());
    }
    let rows = input.reshaped(&dims[..3])?.mt()?.reshape((-1, length))?;
    let waves = Waves { like: input, sign: if kind == FourierKind::Forward { -1.0 } else { 1.0 } };
    let transformed = match (2..=length.isqrt()).rfind(|&factor| length.is_multiple_of(factor)) {
        _ if length <= LONGEST_PRODUCT => rows.matmul(&waves.grid([length; 2], length, scale)?)?,
        // A kernel may take long signals only as rows.
        _ if dims[2] > 1 => complex(&rows, 1, fourier)?,
        Some(factor) => in_two_steps(&rows, factor, &waves, fourier)?,
        None => by_convolution(&rows, &waves, fourier)?,
    };
    transformed.reshaped(&[dims[0], dims[2], length])?.mt()?.reshaped(input.dims())
}

/// Makes tables of the roots of unity, in one direction.
struct Waves<'a> {
    like: &'a Tensor,
    sign: f64,
}

impl Waves<'_> {
    /// `scale * exp(sign 2 pi i steps(entry) / period)`. Whole turns go first, so that long transforms stay accurate.
    fn table(&self, dims: &[usize], period: usize, scale: f64, steps: impl Fn(u128) -> u128) -> Result<Tensor> {
        let part = |entry: usize| {
            let angle = self.sign * TAU * (steps(entry as u128 / 2) % period as u128) as f64 / period as f64;
            scale * if entry.is_multiple_of(2) { angle.cos() } else { angle.sin() }
        };
        float_table(&[dims, &[2]].concat(), self.like.dtype().real(), self.like.device(), part)?.view_as_complex()
    }

    /// With the row times the column as steps.
    fn grid(&self, dims @ [_, columns]: [usize; 2], period: usize, scale: f64) -> Result<Tensor> {
        self.table(&dims, period, scale, |entry| (entry / columns as u128) * (entry % columns as u128))
    }
}

/// Cooley and Tukey: a row is a matrix, whose columns and then rows are transformed.
fn in_two_steps(
    rows: &Tensor,
    first: usize,
    waves: &Waves<'_>,
    Fourier { length, scale, kind }: Fourier,
) -> Result<Tensor> {
    let second = length / first;
    let columns = complex(&rows.unflatten(1, [first, second])?, 1, Fourier { kind, length: first, scale })?;
    let twiddled = columns.mul(waves.grid([first, second], length, 1.0)?)?;
    complex(&twiddled, 2, Fourier { kind, length: second, scale: 1.0 })?.mt()?.flatten(1, 2)
}

/// Bluestein: `2 j k = j^2 + k^2 - (k - j)^2` makes a transform of prime length a convolution, of any length.
fn by_convolution(rows: &Tensor, waves: &Waves<'_>, Fourier { length, scale, .. }: Fourier) -> Result<Tensor> {
    let padded = (2 * length - 1).next_power_of_two();
    let chirp = waves.table(&[length], 2 * length, 1.0, |entry| entry * entry)?;
    let conjugate = chirp.conj()?;
    let filter =
        Tensor::cat(&[conjugate.fitted(0, padded - length + 1)?, conjugate.narrow(0, 1, length - 1)?.flip(0)?], 0)?;
    let pass = |kind, scale| Fourier { kind, length: padded, scale };
    let spectra = complex(&rows.mul(&chirp)?.fitted(1, padded)?, 1, pass(FourierKind::Forward, 1.0))?;
    let product = spectra.mul(complex(&filter, 0, pass(FourierKind::Forward, 1.0))?)?;
    complex(&product, 1, pass(FourierKind::Inverse, scale / padded as f64))?.narrow(1, 0, length)?.mul(&chirp)
}
