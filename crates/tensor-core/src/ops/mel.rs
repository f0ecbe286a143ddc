//! The triangular filters that turn a spectrum into mel bands.

use std::ops::RangeInclusive;

use super::stft::float_table;
use crate::call::op;
use crate::error::{Result, ensure};
use crate::{DType, Device, Tensor};

/// The choices of [`Tensor::mel_filters`]. The defaults are those of librosa and Whisper. Torchaudio's are
/// `with_htk(true).with_normalized(false)`.
#[derive(Clone, Debug)]
#[must_use]
pub struct MelOptions {
    bands: usize,
    n_fft: usize,
    sample_rate: f64,
    frequencies: RangeInclusive<f64>,
    htk: bool,
    normalized: bool,
}

impl MelOptions {
    /// That many bands, for the spectra of frames of `n_fft` samples at `sample_rate` hertz.
    pub fn new(bands: usize, n_fft: usize, sample_rate: f64) -> Self {
        Self { bands, n_fft, sample_rate, frequencies: 0.0..=sample_rate / 2.0, htk: false, normalized: true }
    }

    /// The hertz that the bands cover. The default is from 0 to half the sample rate.
    pub fn with_frequencies(self, frequencies: RangeInclusive<f64>) -> Self {
        Self { frequencies, ..self }
    }

    /// Whether the scale is HTK's, `2595 * log10(1 + hertz / 700)`, rather than Slaney's, which is linear up to
    /// 1,000 hertz and logarithmic above.
    pub fn with_htk(self, htk: bool) -> Self {
        Self { htk, ..self }
    }

    /// Whether each triangle has an area of 1, as by default, rather than a height of 1.
    pub fn with_normalized(self, normalized: bool) -> Self {
        Self { normalized, ..self }
    }

    fn mels(&self, hertz: f64) -> f64 {
        match (self.htk, hertz < KNEE_HERTZ) {
            (true, _) => 2595.0 * (1.0 + hertz / 700.0).log10(),
            (false, true) => hertz * KNEE_MELS / KNEE_HERTZ,
            (false, false) => KNEE_MELS + RISE_MELS * (hertz / KNEE_HERTZ).log(RISE_FACTOR),
        }
    }

    fn hertz(&self, mels: f64) -> f64 {
        match (self.htk, mels < KNEE_MELS) {
            (true, _) => 700.0 * (10f64.powf(mels / 2595.0) - 1.0),
            (false, true) => mels * KNEE_HERTZ / KNEE_MELS,
            (false, false) => KNEE_HERTZ * RISE_FACTOR.powf((mels - KNEE_MELS) / RISE_MELS),
        }
    }
}

/// Slaney's scale is linear up to the knee. Above it, the frequency rises by `RISE_FACTOR` in `RISE_MELS`.
const KNEE_HERTZ: f64 = 1000.0;
const KNEE_MELS: f64 = 15.0;
const RISE_FACTOR: f64 = 6.4;
const RISE_MELS: f64 = 27.0;

impl Tensor {
    /// The matrix `[bands, n_fft / 2 + 1]` whose product with a power spectrogram is the mel spectrogram. A band
    /// that falls between two bins is all zeros, so add a little before taking a logarithm.
    #[doc = example!(
        "let sound = Tensor::zeros(16_000, DType::F32, &cpu)?;",
        "let window = Tensor::hann_window(400, true, DType::F32, &cpu)?;",
        "let power = sound.stft(StftOptions::new(400).with_hop_length(160).with_window(&window))?.abs()?.square()?;",
        "let filters = Tensor::mel_filters(MelOptions::new(80, 400, 16_000.0), DType::F32, &cpu)?;",
        "assert_eq!(filters.matmul(&power)?.dims(), [80, 101]);",
    )]
    #[doc(alias("melscale_fbanks", "MelSpectrogram"))]
    #[track_caller]
    pub fn mel_filters(options: MelOptions, dtype: DType, device: &Device) -> Result<Tensor> {
        op("mel_filters", (), || {
            let MelOptions { bands, n_fft, sample_rate, normalized, .. } = options;
            let (low, high) = options.frequencies.clone().into_inner();
            ensure!(n_fft > 0, InvalidArgument, "n_fft must be positive");
            ensure!(sample_rate > 0.0 && sample_rate.is_finite(), InvalidArgument, "the sample rate is {sample_rate}");
            ensure!(
                0.0 <= low && low < high && high.is_finite(),
                InvalidArgument,
                "the frequencies {low}..={high} must be finite, and rise from 0 or more"
            );
            let (lowest, bins) = (options.mels(low), n_fft / 2 + 1);
            let step = (options.mels(high) - lowest) / (bands as f64 + 1.0);
            float_table(&[bands, bins], dtype, device, |index| {
                let (band, hertz) = (index / bins, (index % bins) as f64 * sample_rate / n_fft as f64);
                let [start, peak, end] = [0, 1, 2].map(|corner| options.hertz(lowest + step * (band + corner) as f64));
                let height = ((hertz - start) / (peak - start)).min((end - hertz) / (end - peak)).max(0.0);
                if normalized { height * 2.0 / (end - start) } else { height }
            })
        })
    }
}
