//! The fast Fourier transforms against their definition, at lengths that take every path.

use std::f64::consts::TAU;

use tensor_core::{DType, FftOptions, Result, Rng, Tensor};

use crate::device;
use crate::expect::{assert_within, elements};

/// One bin of a signal whose parts take turns.
fn bin(signal: &[f64], bin: usize) -> [f64; 2] {
    let (pairs, _) = signal.as_chunks::<2>();
    pairs.iter().enumerate().fold([0.0; 2], |[re, im], (place, [a, b])| {
        let (sine, cosine) = (-TAU * (place * bin % pairs.len()) as f64 / pairs.len() as f64).sin_cos();
        [re + a * cosine - b * sine, im + a * sine + b * cosine]
    })
}

#[test]
fn every_kind_of_length_gives_the_defining_sums() -> Result<()> {
    for length in [1, 2, 3, 4, 6, 7, 10, 13, 22, 37, 49, 64, 74, 105, 400, 1009, 1024, 2100, 8200, 19_600] {
        // More signals than a vector has lanes, and no multiple of them.
        let rows = if length < 500 { 19 } else { 2 };
        let parts = Rng::new(length as u64).normal([rows, length, 2], DType::F32, &device())?;
        let (z, tolerance) = (parts.view_as_complex()?, 1e-5 * (length as f64).sqrt());
        let (spectra, last) = (z.fft(1)?, elements(&parts.get(-1)?));
        for place in [0, 1 % length, length / 3, length / 2, length - 1] {
            assert_within(&spectra.get([rows - 1, place])?.view_as_real()?, &bin(&last, place), tolerance);
        }
        let same = |got: Tensor, want: Tensor| -> Result<()> {
            assert_within(
                &got.cast(DType::C64)?.view_as_real()?,
                &elements(&want.cast(DType::C64)?.view_as_real()?),
                tolerance,
            );
            Ok(())
        };
        same(z.t()?.contiguous()?.fft(0)?.t()?, spectra.clone())?;
        same(spectra.ifft(1)?, z.clone())?;
        let half = z.real()?.rfft(1)?;
        same(half.clone(), z.real()?.fft(1)?.narrow(1, 0, length / 2 + 1)?)?;
        same(half.irfft(FftOptions::new(1).with_sizes(length))?, z.real()?)?;
    }
    Ok(())
}

#[test]
fn on_the_cpu_a_long_prime_length_takes_memory_in_proportion() -> Result<()> {
    let (cpu, length) = (tensor_cpu::Builder::new().build()?, 100_003);
    let parts = Rng::new(0).normal([length, 2], DType::F64, &cpu)?;
    let spectrum = parts.view_as_complex()?.fft(0)?;
    assert_within(&spectrum.get(77_777)?.view_as_real()?, &bin(&elements(&parts), 77_777), 1e-9);
    assert!(cpu.counters().peak_bytes < 40 * 16 * length, "{}", cpu.counters().peak_bytes);
    Ok(())
}

#[test]
fn a_nan_stays_in_its_own_signal() -> Result<()> {
    let mut x = Tensor::ones([3, 16], DType::F32, &device())?;
    x.set([1, 5], f32::NAN)?;
    assert_eq!(x.rfft(1)?.isnan()?.any(1)?.to_vec::<bool>()?, [false, true, false]);
    assert_eq!(x.narrow(0, 0, 0)?.rfft(1)?.dims(), [0, 9]);
    Ok(())
}
