//! Spectra of sound, and the resizing of pictures.

use tensor_core::{InterpolateMode, PadMode, Result, StftOptions, Tensor};

use super::Args;

table! { args;
    "stft" => stft(args),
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

fn stft(args: &Args) -> Result<Tensor> {
    let pad_modes = [("reflect", PadMode::Reflect), ("constant", PadMode::from(0.0))];
    let mut options = StftOptions::new(args.get("n_fft"))
        .with_center(args.get("center"))
        .with_pad_mode(args.choice("pad_mode", pad_modes))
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
    args.input().stft(options)
}
