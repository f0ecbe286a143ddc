//! The short-time Fourier transform and its windows.

use std::f64::consts::TAU;

use super::create::host_vec;
use crate::autocast::without_autocast;
use crate::call::op;
use crate::error::{Result, ensure};
use crate::{DType, Device, PadMode, Tensor};

/// The transform is a product with a table of `n_fft * n_fft` waves, which at this size takes 256 MiB in `f32`.
const LONGEST_FRAME: usize = 8192;

/// The choices of [`Tensor::stft`]. The defaults are PyTorch's.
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
    /// Frames of `n_fft` samples, at most 8,192.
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
}

impl Tensor {
    /// The spectra of the frames of a float signal `[.., samples]`, as `[.., bins, frames, 2]`. The last dimension
    /// holds the real and the imaginary part. A frame costs `n_fft * n_fft` operations.
    #[doc = example!(
        "let x = Tensor::new([1.0f32, 0.0, -1.0, 0.0], &cpu)?;",
        "let spectra = x.stft(StftOptions::new(4).with_center(false))?;",
        "assert_eq!(spectra.dims(), [3, 1, 2]);",
        "assert_eq!(spectra.square()?.sum(-1)?.round()?.to_vec::<f32>()?, [0.0, 4.0, 0.0]);",
    )]
    #[doc(alias = "spectrogram")]
    #[track_caller]
    pub fn stft(&self, options: StftOptions) -> Result<Tensor> {
        op("stft", (self, &options.window), || {
            let frames = frames(self, &options)?;
            let waves = waves(&options, &frames)?;
            let spectra = without_autocast(|| frames.matmul(&waves))?;
            spectra.unflatten(-1, [waves.dims()[1] / 2, 2])?.transpose(-3, -2)?.cast(self.dtype())
        })
    }

    /// `0.5 - 0.5 * cos(2 pi i / period)`. The period is `length` if `periodic`, as a spectrogram wants it, and
    /// otherwise one less, which makes the window symmetric.
    #[doc = example!("assert_eq!(Tensor::hann_window(4, true, DType::F32, &cpu)?.to_vec::<f32>()?, [0.0, 0.5, 1.0, 0.5]);")]
    #[track_caller]
    pub fn hann_window(length: usize, periodic: bool, dtype: DType, device: &Device) -> Result<Tensor> {
        op("hann_window", (), || {
            let period = if periodic { length as f64 } else { length as f64 - 1.0 };
            let value = |i: usize| if length == 1 { 1.0 } else { 0.5 - 0.5 * (TAU * i as f64 / period).cos() };
            float_table(&[length], dtype, device, value)
        })
    }
}

/// The windowed frames, `[.., frames, n_fft]`, with halves widened.
fn frames(signal: &Tensor, options: &StftOptions) -> Result<Tensor> {
    let n_fft = options.n_fft;
    let (hop_length, win_length) = (options.hop_length.unwrap_or(n_fft / 4), options.win_length.unwrap_or(n_fft));
    signal.check_float()?;
    ensure!(signal.rank() >= 1, Shape, "expected shape [.., samples]");
    ensure!(n_fft > 0, InvalidArgument, "n_fft must be positive");
    ensure!(n_fft <= LONGEST_FRAME, Unsupported, "n_fft is {n_fft}, and may be at most {LONGEST_FRAME}");
    ensure!(hop_length > 0, InvalidArgument, "the hop length must be positive");
    ensure!((1..=n_fft).contains(&win_length), InvalidArgument, "the window length {win_length} is not in 1..={n_fft}");

    let mut padded = signal.widened()?;
    if options.center {
        padded = padded.pad([n_fft / 2; 2], options.pad_mode)?;
    }
    let samples = padded.size(-1)?;
    ensure!(n_fft <= samples, Shape, "a frame of {n_fft} does not fit {samples} samples");
    let frames = padded.unfold(-1, n_fft, hop_length)?;
    let window = match &options.window {
        Some(window) => {
            window.check_float()?;
            ensure!(window.dims() == [win_length], Shape, "the window must have the shape [{win_length}]");
            window.cast(frames.dtype())?
        }
        None if win_length == n_fft => return Ok(frames),
        None => Tensor::ones(win_length, frames.dtype(), frames.device())?,
    };
    let before = (n_fft - win_length) / 2;
    frames.mul(window.pad([before, n_fft - win_length - before], 0.0)?)
}

/// `[n_fft, 2 * bins]`: for each bin, a column of cosines and one of negated sines.
fn waves(options: &StftOptions, like: &Tensor) -> Result<Tensor> {
    let n_fft = options.n_fft;
    let columns = 2 * if options.onesided { n_fft / 2 + 1 } else { n_fft };
    let scale = if options.normalized { (n_fft as f64).sqrt().recip() } else { 1.0 };
    let circle: Vec<_> =
        (0..n_fft).map(|step| TAU * step as f64 / n_fft as f64).map(|angle| [angle.cos(), -angle.sin()]).collect();
    float_table(&[n_fft, columns], like.dtype(), like.device(), |index| {
        let (sample, column) = (index / columns, index % columns);
        scale * circle[sample * (column / 2) % n_fft][column % 2]
    })
}

/// A float tensor of `entry(i)` in row-major order. Only an `f64` one needs `f64` of the device.
pub(super) fn float_table(
    dims: &[usize],
    dtype: DType,
    device: &Device,
    entry: impl Fn(usize) -> f64,
) -> Result<Tensor> {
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
