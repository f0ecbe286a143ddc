//! Each fused kernel and its backward pass, against core's composition of the op, run in `f64` on the CPU.

use tensor_core::autograd::Backward;
use tensor_core::{
    AttentionOptions, BagMode, BagOptions, ConvOptions, DType, Device, GridMode, GridOptions, GridPadding,
    InterpolateMode, PoolOptions, Result, Rng, Tensor, internal,
};

use crate::expect::{assert_within, counting, rows, values};

type Function = fn(&[Tensor]) -> Result<Tensor>;

/// The result and the gradients on `device`, computed in `dtype` from inputs that have been rounded to `stored`.
fn outcomes(
    device: &Device,
    [stored, dtype]: [DType; 2],
    shapes: &[&[usize]],
    function: Function,
) -> Result<Vec<Tensor>> {
    let mut rng = Rng::new(5);
    let mut random = |shape: &[usize]| {
        rng.normal(shape, DType::F32, &tensor_cpu::device())?.cast(stored)?.cast(dtype)?.to_device(device)
    };
    let inputs = shapes.iter().map(|shape| random(shape)?.requires_grad()).collect::<Result<Vec<_>>>()?;
    let output = function(&inputs)?;
    let gradients = Backward::new(&output).with_seed(&random(output.dims())?.cast(output.dtype())?).grad(&inputs)?;
    Ok([vec![output], gradients].concat())
}

fn check(shapes: &[&[usize]], function: Function) -> Result<()> {
    let (device, oracle) = (crate::device(), tensor_cpu::Builder::new().without_fused_kernels().build()?);
    for (dtype, tolerance) in [(DType::F32, 1e-5), (DType::F16, 2e-3), (DType::BF16, 1.6e-2), (DType::F64, 1e-12)] {
        if !device.supports(dtype) {
            continue;
        }
        let wanted = outcomes(&oracle, [dtype, DType::F64], shapes, function)?;
        for (index, (got, want)) in outcomes(&device, [dtype; 2], shapes, function)?.iter().zip(wanted).enumerate() {
            println!("{dtype}, outcome {index}");
            assert_eq!(got.dims(), want.dims());
            // Rounding errors go with the size of the terms, not of their sum.
            let scale = want.square()?.mean(..)?.sqrt()?.item::<f64>()?;
            let scaled = |tensor: &Tensor| tensor.to_device(&oracle)?.cast(DType::F64)?.div(scale);
            assert_within(&scaled(got)?, &values(&scaled(&want)?)?, tolerance);
        }
    }
    Ok(())
}

fn window() -> ConvOptions {
    ConvOptions::new().with_stride([2, 1]).with_padding([1, 2]).with_dilation([1, 2]).with_groups(2)
}

fn overlapping() -> PoolOptions {
    PoolOptions::new(3).with_stride(2).with_padding(1).with_ceil_mode(true)
}

/// Counts through `0..period`.
fn cycle(shape: &[usize], period: usize, like: &Tensor) -> Result<Tensor> {
    counting(shape, like.device())?.remainder(period)?.cast(DType::I64)
}

/// A grid of sixteenths, some outside the picture. None lies where rounding would choose the pixel.
fn sample(pictures: &Tensor, noise: &Tensor, options: GridOptions) -> Result<Tensor> {
    let sixteenths = cycle(noise.dims(), 41, noise)?.mul(17)?.remainder(41)?.sub(20)?.cast(noise.dtype())?;
    pictures.grid_sample(&noise.sub(noise.detach())?.add(sixteenths.add(0.25)?.div(16)?)?, options)
}

/// Bags of unequal sizes, one of them empty and one of padding alone.
fn bags(table: &Tensor, mode: BagMode) -> Result<Tensor> {
    let offsets = Tensor::new([0i64, 3, 3, 4, 30], table.device())?;
    let options = BagOptions::new(mode).with_offsets(&offsets).with_padding_index(3);
    let indices = cycle(&[50], 11, table)?;
    // Without a gradient it takes another kernel.
    table.embedding_bag(&indices, options.clone())?.add(table.detach().embedding_bag(&indices, options)?)
}

/// In `f32` at least, since there are no complex halves.
fn complex_product(a: &Tensor, b: &Tensor) -> Result<Tensor> {
    let complex = |parts: &Tensor| parts.cast(parts.dtype().promote(DType::F32)?)?.view_as_complex();
    complex(a)?.mul(complex(b)?)?.view_as_real()?.cast(a.dtype())
}

rows! {
    log_softmax_along_a_strided_dimension: |x [3, 21, 500]| x.log_softmax(1);
    class_losses_of_few_classes: |x [150, 21]| internal::class_losses(x, &cycle(&[150], 21, x)?);
    bilinear_samples: |x [2, 3, 8, 16], g [2, 9, 11, 2]| sample(x, g, GridOptions::new());
    bicubic_samples: |x [2, 2, 8, 16], g [2, 9, 11, 2]| sample(x, g, GridOptions::new().with_mode(GridMode::Bicubic));
    reflected_samples: |x [1, 1, 8, 16], g [1, 3, 70, 2]| sample(x, g, GridOptions::new().with_padding(GridPadding::Reflection));
    nearest_samples: |x [2, 3, 8, 16]| {
        sample(x, &Tensor::zeros([2, 50, 50, 2], x.dtype(), x.device())?, GridOptions::new().with_mode(GridMode::Nearest))
    };
    linear_resampling: |x [3, 13, 9, 21]| x.interpolate([14, 37], InterpolateMode::Linear { align_corners: false });
    cubic_shrinking: |x [1, 2, 19, 21]| x.interpolate([7, 5], InterpolateMode::Cubic { align_corners: true });
    bag_sums: |table [11, 85]| bags(table, BagMode::Sum);
    bag_means: |table [11, 7]| bags(table, BagMode::Mean);
    bag_maxima: |table [11, 70]| bags(table, BagMode::Max);
    distances: |a [2, 1, 37, 7], b [3, 45, 7]| a.cdist(b, 2.0);
    complex_products: |a [3, 5, 7, 2], b [5, 7, 2]| complex_product(b, a);
    running_maxima: |x [5, 40, 9]| x.cummax(1)?.0.add(x.cummin(2)?.0);
    softmax: |x [5, 131]| x.softmax(1);
    softmax_along_a_strided_dimension: |x [2, 9, 35]| x.softmax(1);
    log_softmax: |x [3, 1030]| x.log_softmax(-1);
    class_losses: |x [9, 517]| internal::class_losses(x, &cycle(&[9], 7, x)?);
    layer_norm: |x [3, 7, 67], w [67], b [67]| x.layer_norm(67, Some(w), Some(b), 1e-5);
    layer_norm_without_parameters: |x [3, 4, 8]| x.layer_norm([4, 8], None, None, 1e-5);
    rms_norm: |x [21, 130], w [130]| x.rms_norm(130, Some(w), 1e-5);
    group_norm: |x [2, 6, 19], w [6], b [6]| x.group_norm(3, Some(w), Some(b), 1e-5);
    batch_norm: |x [5, 3, 6, 7], w [3], b [3]| x.batch_norm_train(None, Some(w), Some(b), 0.1, 1e-5);
    conv2d: |x [2, 4, 9, 11], w [6, 2, 3, 2], b [6]| x.conv2d(w, Some(b), window());
    conv3x3: |x [2, 16, 12, 12], w [16, 16, 3, 3]| x.conv2d(w, None, ConvOptions::new().with_padding(1));
    conv_transpose2d: |x [2, 4, 5, 6], w [4, 3, 3, 2]| x.conv_transpose2d(w, None, window());
    max_pool: |x [2, 3, 10, 13]| x.max_pool2d(overlapping());
    avg_pool: |x [2, 3, 10, 13]| x.avg_pool2d(overlapping());
    avg_pool_without_padding: |x [3, 10, 13]| x.avg_pool2d(overlapping().with_count_include_pad(false));
    causal_attention: |q [1, 2, 70, 16], k [1, 2, 75, 16], v [1, 2, 75, 8]| q.causal_attention(k, v);
    masked_grouped_attention: |q [2, 4, 9, 12], k [2, 2, 40, 12], v [2, 2, 40, 12]| {
        let mask = cycle(&[9, 40], 7, q)?.lt(5)?;
        q.scaled_dot_product_attention(k, v, AttentionOptions::new().with_mask(&mask).with_grouped_queries(true))
    };
}
