//! The short-time Fourier transform and its windows.

use std::f64::consts::TAU;

use super::create::host_vec;
use crate::call::op;
use crate::error::{Result, ensure};
use crate::{DType, Device, FftNorm, FftOptions, PadMode, PatchOptions, Tensor};

/// The choices of [`Tensor::stft`] and [`Tensor::istft`]. The defaults are PyTorch's.
#[derive(Clone, Debug)]
#[must_use]
pub struct StftOptions {
    n_fft: usize,
    hop_length: Option<usize>,
    win_length: Option<usize>,
    window: Option<Tensor>,
    center: bool,
    pad_mode: PadMode,
    normalized: bool,
    onesided: bool,
}

impl StftOptions {
    /// Frames of `n_fft` samples.
    pub fn new(n_fft: usize) -> Self {
        Self {
            n_fft,
            hop_length: None,
            win_length: None,
            window: None,
            center: true,
            pad_mode: PadMode::Reflect,
            normalized: false,
            onesided: true,
        }
    }

    /// The samples from one frame to the next. The default is `n_fft / 4`.
    pub fn with_hop_length(self, hop_length: usize) -> Self {
        Self { hop_length: Some(hop_length), ..self }
    }

    /// The length of the window, if it is shorter than `n_fft`. It then lies in the middle of the frame.
    pub fn with_win_length(self, win_length: usize) -> Self {
        Self { win_length: Some(win_length), ..self }
    }

    /// What each frame is multiplied by, `[win_length]`. The default is ones.
    pub fn with_window(self, window: &Tensor) -> Self {
        Self { window: Some(window.clone()), ..self }
    }

    /// Whether the signal is padded by half a frame, so that frame `i` is centred on sample `i * hop_length`. The
    /// default is true.
    pub fn with_center(self, center: bool) -> Self {
        Self { center, ..self }
    }

    /// What centring pads with. The default is [`PadMode::Reflect`].
    pub fn with_pad_mode(self, pad_mode: impl Into<PadMode>) -> Self {
        Self { pad_mode: pad_mode.into(), ..self }
    }

    /// Whether the result is divided by `sqrt(n_fft)`. The default is false.
    pub fn with_normalized(self, normalized: bool) -> Self {
        Self { normalized, ..self }
    }

    /// Whether only the first `n_fft / 2 + 1` bins are given, of which the others are conjugates. The default is true.
    pub fn with_onesided(self, onesided: bool) -> Self {
        Self { onesided, ..self }
    }

    /// The hop length and the window's length.
    fn lengths(&self) -> Result<(usize, usize)> {
        let n_fft = self.n_fft;
        let (hop_length, win_length) = (self.hop_length.unwrap_or(n_fft / 4), self.win_length.unwrap_or(n_fft));
        ensure!(n_fft > 0, InvalidArgument, "n_fft must be positive");
        ensure!(hop_length > 0, InvalidArgument, "the hop length must be positive");
        ensure!(
            (1..=n_fft).contains(&win_length),
            InvalidArgument,
            "the window length {win_length} is not in 1..={n_fft}"
        );
        Ok((hop_length, win_length))
    }

    /// `[n_fft]`, for these frames.
    fn whole_window(&self, frames: &Tensor) -> Result<Tensor> {
        let ((_, length), dtype) = (self.lengths()?, frames.dtype().real());
        let window = self.window.clone().map_or_else(|| Tensor::ones(length, dtype, frames.device()), Ok)?;
        window.check_float()?;
        ensure!(
            window.dims() == [length],
            Shape,
            "the window must have the shape [{length}]; `with_win_length` sets that"
        );
        let before = (self.n_fft - length) / 2;
        window.cast(dtype)?.pad([before, self.n_fft - length - before], 0.0)
    }

    fn fft(&self) -> FftOptions {
        FftOptions::new(-1).with_sizes(self.n_fft).with_norm(if self.normalized {
            FftNorm::Ortho
        } else {
            FftNorm::Backward
        })
    }
}

impl Tensor {
    /// The complex spectra of the frames of a float signal `[.., samples]`, as `[.., bins, frames]`. Centred, as
    /// by default, an even `n_fft` gives `samples / hop_length + 1` frames. See also [`mel_filters`](Tensor::mel_filters).
    #[doc = example!(
        "let spectra = Tensor::new([1.0f32, 0.0, -1.0, 0.0], &cpu)?.stft(StftOptions::new(4).with_center(false))?;",
        "assert_eq!(spectra.dims(), [3, 1]);",
        "assert_eq!(spectra.abs()?.round()?.to_vec::<f32>()?, [0.0, 2.0, 0.0]);",
    )]
    #[track_caller]
    #[doc(alias = "spectrogram")]
    pub fn stft(&self, options: StftOptions) -> Result<Tensor> {
        op("stft", (self, &options.window), || {
            let (n_fft, (hop_length, _)) = (options.n_fft, options.lengths()?);
            self.check_float()?;
            ensure!(self.rank() >= 1, Shape, "expected shape [.., samples]");
            let padded = self.widened()?.pad([if options.center { n_fft / 2 } else { 0 }; 2], options.pad_mode)?;
            let samples = padded.size(-1)?;
            ensure!(n_fft <= samples, Shape, "a frame of {n_fft} does not fit {samples} samples");
            let frames = padded.unfold(-1, n_fft, hop_length)?.mul(options.whole_window(&padded)?)?;
            if options.onesided { frames.rfft(options.fft()) } else { frames.fft(options.fft()) }?.mt()
        })
    }

    /// The real signal whose [`stft`](Tensor::stft) is nearest to these spectra, cropped or padded with zeros to
    /// `length` if there is one. Every sample must lie under some window.
    #[doc = example!(
        "let (x, options) = (Rng::new(0).normal(50, DType::F64, &cpu)?, StftOptions::new(16));",
        "assert!(x.stft(options.clone())?.istft(options, Some(50))?.allclose(&x, Tolerance::default())?);",
    )]
    #[track_caller]
    pub fn istft(&self, options: StftOptions, length: Option<usize>) -> Result<Tensor> {
        /// The least sum of squared windows that PyTorch divides by.
        const LEAST_COVER: f64 = 1e-11;
        op("istft", (self, &options.window), || {
            let (n_fft, (hop_length, win_length)) = (options.n_fft, options.lengths()?);
            ensure!(self.dtype().is_complex(), DType, "expected complex spectra");
            let (bins, count) = (if options.onesided { n_fft / 2 + 1 } else { n_fft }, self.size(-1)?);
            ensure!(
                self.size(-2)? == bins && count > 0,
                Shape,
                "expected shape [.., {bins}, frames], with some frames"
            );
            ensure!(hop_length <= win_length, InvalidArgument, "the hop length exceeds the window's, {win_length}");
            let (frames, window) = (self.mt()?.irfft(options.fft())?, options.whole_window(self)?);

            let (total, start) =
                (hop_length.saturating_mul(count - 1).saturating_add(n_fft), usize::from(options.center) * (n_fft / 2));
            let kept = length.map_or(total - 2 * start, |length| length.min(total - start));
            let overlapped = |frames: Tensor| -> Result<Tensor> {
                let batch = &frames.dims()[..frames.rank() - 2];
                let patches = frames.reshaped(&[batch.iter().product(), count, n_fft])?.mt()?;
                let sums = patches.fold2d([1, total], PatchOptions::new([1, n_fft]).with_stride([1, hop_length]))?;
                sums.reshaped(&[batch, &[total]].concat())?.narrow(-1, start, kept)
            };
            let cover = overlapped(window.square()?.expanded(&[count, n_fft])?)?;
            cover.ge(LEAST_COVER)?.require("the windows must cover every sample")?;
            overlapped(frames.mul(&window)?)?.div(&cover)?.fitted(self.rank() - 2, length.unwrap_or(kept))
        })
    }

    /// `0.5 - 0.5 * cos(2 pi i / period)`. The period is `length` if `periodic`, as a spectrogram wants it, and
    /// otherwise one less, which makes the window symmetric.
    #[doc = example!("assert_eq!(Tensor::hann_window(4, true, DType::F32, &cpu)?.to_vec::<f32>()?, [0.0, 0.5, 1.0, 0.5]);")]
    #[track_caller]
    pub fn hann_window(length: usize, periodic: bool, dtype: DType, device: &Device) -> Result<Tensor> {
        op("hann_window", (), || Tensor::general_cosine_window(length, periodic, &[0.5, 0.5], dtype, device))
    }

    /// The same with `0.54 - 0.46 * cos(..)`.
    #[doc = example!(
        "assert_eq!(Tensor::hamming_window(3, false, DType::F32, &cpu)?.to_vec::<f32>()?, [0.08, 1.0, 0.08]);",
    )]
    #[track_caller]
    pub fn hamming_window(length: usize, periodic: bool, dtype: DType, device: &Device) -> Result<Tensor> {
        op("hamming_window", (), || Tensor::general_cosine_window(length, periodic, &[0.54, 0.46], dtype, device))
    }

    /// The same with `a[0] - a[1] * cos(x) + a[2] * cos(2 x) - ..`, for any `coefficients`: PyTorch's
    /// `signal.windows.general_cosine`. Blackman's are `[0.42, 0.5, 0.08]`. A length of 1 gives `[1]`.
    #[doc = example!(
        "let window = Tensor::general_cosine_window(4, true, &[4.0, 2.0, 1.0], DType::F32, &cpu)?;",
        "assert_eq!(window.to_vec::<f32>()?, [3.0, 3.0, 7.0, 3.0]);",
    )]
    #[doc(alias("blackman_window", "general_hamming"))]
    #[track_caller]
    pub fn general_cosine_window(
        length: usize,
        periodic: bool,
        coefficients: &[f64],
        dtype: DType,
        device: &Device,
    ) -> Result<Tensor> {
        let period = if periodic { length as f64 } else { length as f64 - 1.0 };
        let sum = |angle: f64| {
            let terms = (0..).zip(coefficients).map(|(k, a)| (-1f64).powi(k) * a * (f64::from(k) * angle).cos());
            terms.sum()
        };
        op("general_cosine_window", (), || {
            ensure!(!coefficients.is_empty(), InvalidArgument, "there are no coefficients");
            float_table(&[length], dtype, device, |i| if length == 1 { 1.0 } else { sum(TAU * i as f64 / period) })
        })
    }
}

/// A float tensor of `entry(i)` in row-major order. Only an `f64` one needs `f64` of the device.
pub(super) fn float_table(
    dims: &[usize],
    dtype: DType,
    device: &Device,
    entry: impl Fn(usize) -> f64,
) -> Result<Tensor> {
    table_of(dims, dtype, device, &entry)
}

fn table_of(dims: &[usize], dtype: DType, device: &Device, entry: &dyn Fn(usize) -> f64) -> Result<Tensor> {
    fn filled<T>(count: usize, entry: impl Fn(usize) -> T) -> Result<Vec<T>> {
        let mut entries = host_vec(count)?;
        entries.extend((0..count).map(entry));
        Ok(entries)
    }
    ensure!(dtype.is_float(), DType, "expected a float dtype, not {dtype}");
    crate::shape::check_sizes(dims)?;
    let count = dims.iter().product();
    if dtype == DType::F64 {
        return Tensor::from_vec(filled(count, entry)?, dims, device);
    }
    Tensor::from_vec(filled(count, |index| entry(index) as f32)?, dims, device)?.cast(dtype)
}
