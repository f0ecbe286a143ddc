//! Neural network layers.

use tensor_core::{
    AttentionOptions, BagMode, BagOptions, ConvOptions, Error, ErrorKind, InterpolateMode, PadMode, PoolOptions,
    Result, Tensor,
};

use super::Args;

table! { args;
    "conv1d" => convolve(args, Tensor::conv1d, ConvOptions::new()),
    "conv2d" => convolve(args, Tensor::conv2d, ConvOptions::new()),
    "conv3d" => convolve(args, Tensor::conv3d, ConvOptions::new()),
    "conv_transpose1d" => convolve(args, Tensor::conv_transpose1d, transposed_options(args)),
    "conv_transpose2d" => convolve(args, Tensor::conv_transpose2d, transposed_options(args)),
    "max_pool1d" => args.input().max_pool1d(pool_options(args).with_dilation(args.ints("dilation"))),
    "max_pool2d" => args.input().max_pool2d(pool_options(args).with_dilation(args.ints("dilation"))),
    "avg_pool1d" => args.input().avg_pool1d(pool_options(args).with_count_include_pad(args.get("count_include_pad"))),
    "avg_pool2d" => args.input().avg_pool2d(pool_options(args).with_count_include_pad(args.get("count_include_pad"))),
    "adaptive_avg_pool2d" => args.input().adaptive_avg_pool2d(args.ints("output_size")),
    "interpolate" => args.input().interpolate(args.ints("size"), interpolate_mode(args)),
    "softmax" => args.input().softmax(args.int("dim")),
    "log_softmax" => args.input().log_softmax(args.int("dim")),
    "layer_norm" => {
        let [weight, bias] = affine(args);
        args.input().layer_norm(args.ints("normalized_shape"), weight, bias, args.float("eps"))
    },
    "rms_norm" => {
        args.input().rms_norm(args.ints("normalized_shape"), args.optional_tensor("weight"), args.float("eps"))
    },
    "group_norm" => {
        let [weight, bias] = affine(args);
        args.input().group_norm(args.get("num_groups"), weight, bias, args.float("eps"))
    },
    "instance_norm" => instance_norm(args),
    "embedding_bag" => embedding_bag(args),
    "conv2d_padding_mode" => {
        let modes = [("reflect", PadMode::Reflect), ("replicate", PadMode::Replicate), ("circular", PadMode::Circular)];
        convolve(args, Tensor::conv2d, ConvOptions::new().with_padding_mode(args.choice("padding_mode", modes)))
    },
    "max_pool2d_with_indices" => {
        args.input().max_pool2d_with_indices(pool_options(args).with_dilation(args.ints("dilation")))
    },
    "batch_norm" => batch_norm(args),
    "normalize" => args.input().normalize(args.float("p"), args.int("dim"), args.float("eps")),
    "scaled_dot_product_attention" => attention(args),
}

type Convolution = fn(&Tensor, &Tensor, Option<&Tensor>, ConvOptions) -> Result<Tensor>;

fn convolve(args: &Args, convolution: Convolution, options: ConvOptions) -> Result<Tensor> {
    let options =
        options.with_stride(args.ints("stride")).with_dilation(args.ints("dilation")).with_groups(args.get("groups"));
    let options = match args.value("padding").as_str() {
        Some("same") => options.with_same_padding(),
        Some("valid") => options,
        _ => options.with_padding(args.ints("padding")),
    };
    convolution(args.input(), args.tensor("weight"), args.optional_tensor("bias"), options)
}

fn transposed_options(args: &Args) -> ConvOptions {
    ConvOptions::new().with_output_padding(args.ints("output_padding"))
}

fn pool_options(args: &Args) -> PoolOptions {
    PoolOptions::new(args.ints("kernel_size"))
        .with_stride(args.ints("stride"))
        .with_padding(args.ints("padding"))
        .with_ceil_mode(args.get("ceil_mode"))
}

pub fn interpolate_mode(args: &Args) -> InterpolateMode {
    let align_corners = args.get("align_corners");
    let modes = [
        ("nearest", InterpolateMode::Nearest),
        ("nearest-exact", InterpolateMode::NearestExact),
        ("linear", InterpolateMode::Linear { align_corners }),
        ("bilinear", InterpolateMode::Linear { align_corners }),
        ("trilinear", InterpolateMode::Linear { align_corners }),
        ("bicubic", InterpolateMode::Cubic { align_corners }),
        ("area", InterpolateMode::Area),
    ];
    args.choice("mode", modes)
}

fn affine<'a>(args: &'a Args) -> [Option<&'a Tensor>; 2] {
    ["weight", "bias"].map(|name| args.optional_tensor(name))
}

fn batch_norm(args: &Args) -> Result<Vec<Tensor>> {
    let ([weight, bias], eps) = (affine(args), args.float("eps"));
    if !args.get::<bool>("training") {
        let (mean, var) = (args.tensor("running_mean"), args.tensor("running_var"));
        return Ok(vec![args.input().batch_norm(mean, var, weight, bias, eps)?]);
    }
    let mut running =
        args.optional_tensor("running_mean").map(|mean| [mean, args.tensor("running_var")].map(Tensor::clone));
    let updated = running.as_mut().map(|[mean, var]| (mean, var));
    let output = args.input().batch_norm_train(updated, weight, bias, args.float("momentum"), eps)?;
    Ok([output].into_iter().chain(running.into_iter().flatten()).collect())
}

fn attention(args: &Args) -> Result<Tensor> {
    let mut options =
        AttentionOptions::new().with_causal(args.get("is_causal")).with_grouped_queries(args.get("enable_gqa"));
    if let Some(mask) = args.optional_tensor("attn_mask") {
        options = options.with_mask(mask);
    }
    if let Some(scale) = args.optional("scale", Args::float) {
        options = options.with_scale(scale);
    }
    args.tensor("query").scaled_dot_product_attention(args.tensor("key"), args.tensor("value"), options)
}

fn instance_norm(args: &Args) -> Result<Vec<Tensor>> {
    let ([weight, bias], eps) = (affine(args), args.float("eps"));
    let mut running =
        args.optional_tensor("running_mean").map(|mean| [mean, args.tensor("running_var")].map(Tensor::clone));
    if !args.get::<bool>("use_input_stats") {
        let [mean, var] = running.ok_or_else(|| {
            Error::new(ErrorKind::InvalidArgument, "`batch_norm` cannot be called without statistics")
        })?;
        return Ok(vec![args.input().batch_norm(&mean, &var, weight, bias, eps)?]);
    }
    let output = args.input().instance_norm(
        running.as_mut().map(|[mean, var]| (mean, var)),
        weight,
        bias,
        args.float("momentum"),
        eps,
    )?;
    Ok([output].into_iter().chain(running.into_iter().flatten()).collect())
}

fn embedding_bag(args: &Args) -> Result<Tensor> {
    let mut options =
        BagOptions::new(args.choice("mode", [("sum", BagMode::Sum), ("mean", BagMode::Mean), ("max", BagMode::Max)]));
    if let Some(offsets) = args.optional_tensor("offsets") {
        options = options.with_offsets(&offsets.pad([0, -i64::from(args.get::<bool>("include_last_offset"))], 0)?);
    }
    options = args.optional_tensor("per_sample_weights").into_iter().fold(options, BagOptions::with_weights);
    options = args.optional("padding_idx", Args::int).into_iter().fold(options, BagOptions::with_padding_index);
    args.tensor("weight").embedding_bag(args.tensor("indices"), options)
}
