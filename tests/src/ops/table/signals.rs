//! Spectra of sound, and the resizing of pictures.

use tensor_core::{FftNorm, FftOptions, InterpolateMode, PadMode, Result, StftOptions, Tensor};

use super::Args;

table! { args;
    "stft" => {
        let pad_modes = [("reflect", PadMode::Reflect), ("constant", PadMode::from(0.0))];
        args.input().stft(frames(args).with_pad_mode(args.choice("pad_mode", pad_modes)))?.view_as_real()
    },
    "istft" => args.complex("input")?.istft(frames(args), args.get("length")),
    "fft" => args.complex("input")?.fft(transform(args, "n"))?.view_as_real(),
    "ifft" => args.complex("input")?.ifft(transform(args, "n"))?.view_as_real(),
    "rfft" => args.input().rfft(transform(args, "n"))?.view_as_real(),
    "irfft" => args.complex("input")?.irfft(transform(args, "n")),
    "fftn" => args.complex("input")?.fft(transform(args, "s"))?.view_as_real(),
    "ifftn" => args.complex("input")?.ifft(transform(args, "s"))?.view_as_real(),
    "rfftn" => args.input().rfft(transform(args, "s"))?.view_as_real(),
    "irfftn" => args.complex("input")?.irfft(transform(args, "s")),
    "fftshift" => args.optional("dim", Args::ints).map_or_else(|| args.input().fftshift(..), |dims| args.input().fftshift(dims)),
    "fftfreq" => Tensor::fftfreq(args.get("n"), args.float("d"), args.dtype(), args.device),
    "hamming_window" => {
        let coefficients = [args.float("alpha"), args.float("beta")];
        let (length, periodic) = (args.get("window_length"), args.get("periodic"));
        Tensor::general_cosine_window(length, periodic, &coefficients, args.dtype(), args.device)
    },
    "hann_window" => Tensor::hann_window(args.get("window_length"), args.get("periodic"), args.dtype(), args.device),
    "interpolate_antialias" => {
        let modes = [("bilinear", InterpolateMode::LinearAntialias), ("bicubic", InterpolateMode::CubicAntialias)];
        resize(args, args.choice("mode", modes))
    },
    "interpolate_bicubic" => resize(args, InterpolateMode::Cubic { align_corners: args.get("align_corners") }),
    "interpolate_nearest_exact" => resize(args, InterpolateMode::NearestExact),
    "interpolate_area" => resize(args, InterpolateMode::Area),
}

fn resize(args: &Args, mode: InterpolateMode) -> Result<Tensor> {
    args.input().interpolate(args.ints("size"), mode)
}

fn transform(args: &Args, sizes: &str) -> FftOptions {
    let options = args.optional("dim", Args::ints).map_or(FftOptions::new(..), FftOptions::new);
    let norms = [("backward", FftNorm::Backward), ("forward", FftNorm::Forward), ("ortho", FftNorm::Ortho)];
    args.optional(sizes, Args::ints)
        .into_iter()
        .fold(options, FftOptions::with_sizes)
        .with_norm(args.choice("norm", norms))
}

fn frames(args: &Args) -> StftOptions {
    let mut options = StftOptions::new(args.get("n_fft"))
        .with_center(args.get("center"))
        .with_normalized(args.get("normalized"))
        .with_onesided(args.get("onesided"));
    if let Some(hop_length) = args.get("hop_length") {
        options = options.with_hop_length(hop_length);
    }
    if let Some(win_length) = args.get("win_length") {
        options = options.with_win_length(win_length);
    }
    if let Some(window) = args.optional_tensor("window") {
        options = options.with_window(window);
    }
    options
}
