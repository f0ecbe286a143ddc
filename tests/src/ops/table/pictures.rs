//! Sampling, folding and shuffling pictures.

use tensor_core::{GridMode, GridOptions, GridPadding, PatchOptions, PoolOptions, Result, Tensor};

use crate::ops::args::Args;

table! { args;
    "grid_sample" => args.input().grid_sample(args.tensor("grid"), grid_options(args)),
    "affine_grid" => args.tensor("theta").affine_grid(args.ints("size"), args.get("align_corners")),
    "interpolate_scale_factor" => scaled(args),
    "pixel_shuffle" => args.input().pixel_shuffle(args.get("upscale_factor")),
    "pixel_unshuffle" => args.input().pixel_unshuffle(args.get("downscale_factor")),
    "nn_unfold" => args.input().unfold2d(patches(args)),
    "nn_fold" => args.input().fold2d(args.ints("output_size"), patches(args)),
    "max_unpool2d" => {
        let options = PoolOptions::new(args.ints("kernel_size")).with_padding(args.ints("padding"));
        let options = args.optional("stride", Args::ints).into_iter().fold(options, PoolOptions::with_stride);
        args.input().max_unpool2d(args.tensor("indices"), options, args.get("output_size"))
    },
}

fn grid_options(args: &Args) -> GridOptions {
    let modes = [("bilinear", GridMode::Bilinear), ("nearest", GridMode::Nearest), ("bicubic", GridMode::Bicubic)];
    let paddings =
        [("zeros", GridPadding::Zeros), ("border", GridPadding::Border), ("reflection", GridPadding::Reflection)];
    GridOptions::new()
        .with_mode(args.choice("mode", modes))
        .with_padding(args.choice("padding_mode", paddings))
        .with_align_corners(args.get("align_corners"))
}

fn scaled(args: &Args) -> Result<Tensor> {
    let (factors, mode) = (args.get::<Vec<f64>>("scale_factor"), super::layers::interpolate_mode(args));
    if !args.get::<bool>("recompute_scale_factor") {
        return args.input().interpolate_by(&factors, mode);
    }
    let sizes = args.input().dims()[2..].iter().zip(factors).map(|(&size, factor)| (size as f64 * factor) as usize);
    args.input().interpolate(sizes.collect::<Vec<_>>(), mode)
}

fn patches(args: &Args) -> PatchOptions {
    PatchOptions::new(args.ints("kernel_size"))
        .with_dilation(args.ints("dilation"))
        .with_padding(args.ints("padding"))
        .with_stride(args.ints("stride"))
}
