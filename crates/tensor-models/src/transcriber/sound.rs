//! From a recording at any rate, with any number of channels, to one channel at the model's rate.

use std::f64::consts::PI;
use std::ops::RangeInclusive;

use tensor_core::Result;

use crate::error::{bail, ensure};

/// From below a telephone's to the highest of studios. Each end bounds the filter's table or the result's length.
pub(super) const RATES: RangeInclusive<u32> = 1_000..=768_000;
/// A recording in floats may overshoot 1 by a little. Far above it, the samples are unscaled integers.
const GREATEST_SAMPLE: f32 = 64.0;
/// The zero crossings of the sinc on each side, and where it cuts as a fraction of the lower Nyquist frequency. With a
/// Blackman window, what would fold back over that frequency is then more than 70 dB down.
const CROSSINGS: f64 = 48.0;
const CUTOFF: f64 = 0.94;

/// The mean of the channels, whose `samples` take turns, resampled from `rate` to `new_rate`.
pub(super) fn mono(samples: &[f32], channels: usize, rate: u32, new_rate: u32) -> Result<Vec<f32>> {
    let count = samples.len();
    ensure!(
        channels > 0 && count.is_multiple_of(channels),
        InvalidArgument,
        "{count} samples do not fill {channels} channels"
    );
    ensure!(RATES.contains(&rate), InvalidArgument, "the sample rate is {rate}, but must be in {RATES:?}");
    if let Some(index) = samples.iter().position(|sample| sample.is_nan() || sample.abs() > GREATEST_SAMPLE) {
        bail!(InvalidArgument, "sample {index} is {}, but full scale is -1 to 1", samples[index]);
    }
    let mixed = samples.chunks(channels).map(|frame| frame.iter().sum::<f32>() / channels as f32);
    Ok(if rate == new_rate { mixed.collect() } else { resample(mixed, rate.into(), new_rate.into()) })
}

fn resample(signal: impl ExactSizeIterator<Item = f32>, rate: u64, new_rate: u64) -> Vec<f32> {
    let divisor =
        (1..=rate.min(new_rate)).rfind(|&n| rate.is_multiple_of(n) && new_rate.is_multiple_of(n)).unwrap_or(1);
    // An output lies at one of `phases` fractions of the way from one input to the next.
    let (step, phases) = (rate / divisor, new_rate / divisor);
    let cutoff = CUTOFF * (new_rate as f64 / rate as f64).min(1.0);
    let reach = (CROSSINGS / cutoff).ceil() as usize;
    let taps = 2 * reach + 1;
    let weight = |entry: usize| {
        let distance = (entry % taps) as f64 - reach as f64 - (entry / taps) as f64 / phases as f64;
        (cutoff * windowed_sinc(distance * cutoff)) as f32
    };
    let filters: Vec<f32> = (0..phases as usize * taps).map(weight).collect();

    let length = (signal.len() as u64 * phases).div_ceil(step);
    let silence = || std::iter::repeat_n(0.0, reach);
    let padded: Vec<f32> = silence().chain(signal).chain(silence()).collect();
    let output = |index: u64| {
        let (first, phase) = ((index * step / phases) as usize, (index * step % phases) as usize);
        dot(&padded[first..first + taps], &filters[phase * taps..][..taps])
    };
    (0..length).map(output).collect()
}

fn windowed_sinc(x: f64) -> f64 {
    if x.abs() >= CROSSINGS {
        return 0.0;
    }
    let (angle, sinc) = (PI * x / CROSSINGS, if x == 0.0 { 1.0 } else { (PI * x).sin() / (PI * x) });
    sinc * (0.42 + 0.5 * angle.cos() + 0.08 * (2.0 * angle).cos())
}

/// Separate sums let the compiler use vectors.
fn dot(a: &[f32], b: &[f32]) -> f32 {
    let ((a, a_rest), (b, b_rest)) = (a.as_chunks::<16>(), b.as_chunks::<16>());
    let mut sums = [0.0; 16];
    for (a, b) in a.iter().zip(b) {
        (0..sums.len()).for_each(|lane| sums[lane] += a[lane] * b[lane]);
    }
    sums.into_iter().chain(a_rest.iter().zip(b_rest).map(|(a, b)| a * b)).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tone(hertz: f64, rate: u32) -> Vec<f32> {
        (0..rate / 10).map(|index| (2.0 * PI * hertz * f64::from(index) / f64::from(rate)).sin() as f32).collect()
    }

    /// The greatest difference, away from the ends.
    fn distance(a: &[f32], b: &[f32]) -> f32 {
        a.iter().zip(b).take(1400).skip(200).map(|(a, b)| (a - b).abs()).fold(0.0, f32::max)
    }

    #[test]
    fn a_tone_keeps_its_pitch_phase_and_loudness_from_any_rate() -> Result<()> {
        for rate in [8_000, 11_025, 16_001, 22_050, 44_100, 48_000, 192_000] {
            let resampled = mono(&tone(3_000.0, rate), 1, rate, 16_000)?;
            assert!(resampled.len().abs_diff(1600) <= 1, "{rate}: {}", resampled.len());
            assert!(distance(&resampled, &tone(3_000.0, 16_000)) < 3e-4, "{rate}");
        }
        Ok(())
    }

    #[test]
    fn a_tone_above_the_new_nyquist_frequency_does_not_fold_back() -> Result<()> {
        for hertz in [8_050.0, 9_000.0, 15_000.0] {
            assert!(distance(&mono(&tone(hertz, 44_100), 1, 44_100, 16_000)?, &[0.0; 1600]) < 3e-4, "{hertz}");
        }
        Ok(())
    }
}
