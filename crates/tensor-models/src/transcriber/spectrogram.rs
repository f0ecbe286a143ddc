//! The log-mel spectrogram that Whisper reads.

use tensor_core::{DType, Device, MelOptions, Result, StftOptions, Tensor, autocast};

use super::sound::RATES;
use crate::checkpoint::Config;
use crate::whisper::Description;

/// The filters end here at any sample rate.
const HIGHEST_HERTZ: f64 = 8000.0;
/// What is quieter than the loudest by more powers of ten than this counts as that quiet.
const DYNAMIC_RANGE: f64 = 8.0;
/// A frame lasts some hundredths of a second.
const MAX_FRAME_SAMPLES: usize = 8192;

#[derive(Debug)]
pub(super) struct Spectrogram {
    pub rate: u32,
    /// The samples from one frame to the next.
    pub hop: usize,
    /// The frames that the network reads at once.
    pub window: usize,
    n_fft: usize,
    bands: usize,
}

impl Spectrogram {
    pub fn read(config: &Config, network: &Description) -> Result<Spectrogram> {
        config.expect("dither", 0)?;
        config.expect("padding_value", 0)?;
        config.expect("padding_side", "right")?;
        let (rate, bands) = (config.or("sampling_rate", 16_000)?, config.size("feature_size", 80)?);
        let [hop, n_fft] = [("hop_length", 160), ("n_fft", 400)]
            .map(|(key, default)| config.at_most(key, config.or(key, default)?, MAX_FRAME_SAMPLES));
        let (hop, n_fft) = (hop?, n_fft?);
        if !RATES.contains(&rate) {
            return Err(config.invalid(format_args!("sampling_rate is {rate}, but must be in {RATES:?}")));
        }
        let window = (config.positive("chunk_length", 30.0)? * f64::from(rate)) as usize / hop;
        if (bands, window) != (network.bands, network.frames) || n_fft > window * hop {
            return Err(config.invalid(format_args!(
                "feature_size and chunk_length give {bands} bands and {window} frames, but the network reads {} and {}",
                network.bands, network.frames
            )));
        }
        Ok(Spectrogram { rate, hop, window, n_fft, bands })
    }

    /// `[bands, frames]`. A recording shorter than a window is filled up with silence.
    pub fn of(&self, samples: &[f32], device: &Device) -> Result<Tensor> {
        let length = samples.len().max(self.window * self.hop);
        let mel = MelOptions::new(self.bands, self.n_fft, self.rate.into()).with_frequencies(0.0..=HIGHEST_HERTZ);
        let filters = Tensor::mel_filters(mel, DType::F32, device)?;
        let window = Tensor::hann_window(self.n_fft, true, DType::F32, device)?;
        let options = StftOptions::new(self.n_fft).with_hop_length(self.hop).with_window(&window).with_center(false);

        // The spectra take many times the room of the bands, so they are made for one window at a time.
        let (frames, mut parts) = (length / self.hop, Vec::new());
        for first in (0..frames).step_by(self.window) {
            let count = (self.window.min(frames - first) - 1) * self.hop + self.n_fft;
            let mirrored = |offset: usize| {
                let index = (first * self.hop + offset).abs_diff(self.n_fft / 2);
                samples.get(index.min(2 * (length - 1) - index)).copied().unwrap_or(0.0)
            };
            let part = Tensor::from_vec((0..count).map(mirrored).collect(), count, device)?;
            let power = part.stft(options.clone())?.view_as_real()?.square()?.sum(-1)?;
            parts.push(autocast(DType::F32, || filters.matmul(&power))?);
        }
        let levels = Tensor::cat(&parts, 1)?.clamp_min(1e-10)?.log10()?;
        levels.maximum(levels.max()?.sub(DYNAMIC_RANGE)?)?.add(4.0)?.div(4.0)
    }
}
