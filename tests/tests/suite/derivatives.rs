//! The first and second derivatives of every differentiable op, against finite differences.
//!
//! A new op needs one row here: its name, the shapes of its inputs, and the call.

use std::io::Write;

use tensor_core::autograd::GradCheck;
use tensor_core::{
    AttentionOptions, BagMode, BagOptions, ConvOptions, DType, DataLayout, GridMode, GridOptions, InterpolateMode,
    Keep, MatrixNorm, PadMode, PatchOptions, PoolOptions, QuantileMethod, Result, Rng, RotaryOptions, ScatterReduce,
    StftOptions, Tensor, Triangle, idx, internal, s,
};

use crate::expect::rows;

/// Inputs are uniform in `-0.9..0.9`. With this seed none is within a step of a kink or of a tie.
fn check(shapes: &[&[usize]], function: fn(&[Tensor]) -> Result<Tensor>) -> Result<()> {
    let (device, mut rng) = (crate::device(), Rng::new(3));
    if !device.supports(DType::F64) {
        return Ok(writeln!(std::io::stderr(), "skipped: finite differences need f64, which {device} lacks")?);
    }
    let inputs = shapes.iter().map(|shape| rng.uniform_in(-0.9..0.9, shape, DType::F64, &device));
    GradCheck::new()
        .with_second_order(true)
        .with_tolerance(1e-5, 1e-6)
        .run(function, &inputs.collect::<Result<Vec<_>>>()?)
}

/// Methods without arguments, applied after `$domain`.
macro_rules! unary_rows {
    ($domain:expr => $($name:ident)+) => {
        rows!($($name: |x [5]| $domain(x)?.$name();)+);
    };
}

/// Methods of two tensors, which broadcast on both sides.
macro_rules! binary_rows {
    ($($name:ident)+) => {
        rows!($($name: |a [2, 1], b [3]| a.$name(b);)+);
    };
}

fn positive(x: &Tensor) -> Result<Tensor> {
    x.add(1.0)
}

fn wide(x: &Tensor) -> Result<Tensor> {
    x.mul(8.0)
}

fn invertible(x: &Tensor) -> Result<Tensor> {
    x.add(Tensor::eye(3, 3, x.dtype(), x.device())?.mul(3.0)?)
}

fn symmetric_positive(x: &Tensor) -> Result<Tensor> {
    invertible(&x.matmul(&x.mt()?)?)
}

fn indices<const N: usize>(values: [i64; N], like: &Tensor) -> Result<Tensor> {
    Tensor::new(values, like.device())
}

fn joined(parts: impl IntoIterator<Item = Tensor>) -> Result<Tensor> {
    Tensor::cat(&parts.into_iter().map(|part| part.reshape(-1)).collect::<Result<Vec<_>>>()?, 0)
}

fn changed(x: &Tensor, change: impl FnOnce(&mut Tensor) -> Result<()>) -> Result<Tensor> {
    let mut copy = x.exp()?;
    change(&mut copy).map(|()| copy)
}

unary_rows!(Tensor::copy => abs neg square reciprocal exp exp2 expm1 log1p sin cos tan asin acos atan sinh cosh atanh);
unary_rows!(Tensor::copy => erf erfc ndtr contiguous);
unary_rows!(positive => sqrt rsqrt log log2 log10);
unary_rows!(wide => sign ceil floor trunc round frac tanh sigmoid relu relu6 gelu gelu_tanh silu mish);
unary_rows!(wide => hardsigmoid hardswish logsigmoid);
binary_rows!(add sub rsub mul div rdiv remainder fmod atan2 maximum minimum);

rows! {
    affine: |x [3]| x.affine(2.0, 1.0);
    nan_to_num: |x [3]| x.nan_to_num(0.0, None, None);
    leaky_relu: |x [5]| x.leaky_relu(0.1);
    elu: |x [5]| x.elu(0.7);
    softplus: |x [5]| wide(x)?.softplus(2.0, 5.0);
    hardtanh: |x [5]| x.hardtanh(-0.3, 0.4);
    prelu: |x [2, 2, 2], weight [2]| x.prelu(weight);
    glu: |x [2, 4]| x.glu(-1);
    swiglu: |gate [3], value [3]| gate.swiglu(value);
    pow: |base [2, 1], exponent [3]| positive(base)?.pow(exponent);
    pow_of_scalars: |x [3]| joined([x.pow(3)?, positive(x)?.pow(-0.5)?, x.rpow(2.0)?]);
    lerp: |start [3], end [2, 1], weight [3]| start.lerp(end, weight);
    where_cond: |a [2, 3], b [3]| a.gt(0.0)?.where_cond(a, b);
    masked_fill: |x [5]| x.masked_fill(&x.gt(0.0)?, 2.0);
    clamp: |x [5]| x.clamp(-0.3..=0.4);
    clamp_by_tensors: |x [4], low [4], high [1]| x.clamp_min(low)?.clamp_max(high);
    dropout: |x [6]| x.dropout(0.5, &mut Rng::new(1));
    to_device: |x [3]| x.to_device(&tensor_cpu::device())?.sin()?.to_device(x.device());
}

rows! {
    sum: |x [2, 3, 2]| x.sum([0, 2]);
    sum_to_size: |x [2, 3, 2]| x.sum_to_size([3, 1]);
    mean: |x [2, 3]| x.mean(Keep(1));
    prod: |x [2, 3]| x.prod(1);
    amax: |x [2, 3]| x.amax(1);
    amin: |x [2, 3]| x.amin(0);
    max: |x [2, 2]| x.max();
    min: |x [2, 2]| x.min();
    max_dim: |x [2, 3]| Ok(x.max_dim(1)?.0);
    min_dim: |x [2, 3]| Ok(x.min_dim(Keep(0))?.0);
    var: |x [2, 3]| x.var(1);
    std: |x [2, 3]| x.std_with_correction(.., 0);
    logsumexp: |x [2, 3]| x.logsumexp(0);
    vector_norm: |x [2, 3]| joined([x.norm()?, x.abs_sum(1)?, x.vector_norm(3.0, 1)?, x.vector_norm(f64::INFINITY, 0)?]);
    cumsum: |x [2, 3]| x.cumsum(1);
    cumprod: |x [3, 2]| x.cumprod(0);
    sort: |x [2, 3]| Ok(x.sort(1, true)?.0);
    sort_by_key: |x [4]| Ok(x.sort_by_key(&indices([2, 0, 3, 1], x)?, 0, false)?.0);
    segmented_sort: |x [5]| Ok(x.segmented_sort([2, 3], 0, false)?.0);
    topk: |x [2, 3]| Ok(x.topk(2, 1, false)?.0);
    median: |x [2, 3]| joined([x.median()?, x.median_dim(1)?.0]);
    quantile: |x [2, 4]| x.quantile(0.4, 1, QuantileMethod::Linear);
}

rows! {
    reshape: |x [2, 3]| x.t()?.reshape([2, 3])?.unflatten(1, [3, 1])?.flatten(0, 1)?.squeeze(1)?.unsqueeze(0);
    permute: |x [2, 3, 2]| x.permute([1, 2, 0])?.movedim(0, 2)?.transpose(0, 1);
    convert_layout: |x [2, 3, 2]| x.convert_layout(DataLayout::Ncw, DataLayout::Nwc);
    expand: |x [2, 1]| x.expand([2, 2, 2]);
    unfold: |x [5]| x.unfold(0, 3, 2);
    as_strided: |x [6]| x.as_strided([2, 3], [1, 1], 1);
    slice: |x [2, 4]| joined([x.slice(s![1, ..;2])?, x.narrow(1, 1, 2)?, x.select(1, -1)?]);
    split: |x [3, 2]| joined([x.split(2, 0)?, x.unbind(1)?].concat().into_iter().skip(1));
    cat: |a [2, 1], b [2, 2]| Tensor::cat(&[a, b, a], 1);
    stack: |a [2], b [2]| Tensor::stack(&[a, b], 1);
    repeat: |x [2, 1]| x.repeat([2, 2]);
    repeat_interleave: |x [3]| x.repeat_interleave(indices([2, 0, 1], x)?, 0);
    flip: |x [2, 3]| x.flip([0, 1]);
    roll: |x [2, 3]| x.roll(1, 1);
    pad_constant: |x [2, 3]| x.pad([1, -1], 2.0);
    pad_reflect: |x [1, 3]| x.pad([2, 1], PadMode::Reflect);
    pad_replicate: |x [1, 3]| x.pad([2, 1], PadMode::Replicate);
    pad_circular: |x [1, 3]| x.pad([2, 1], PadMode::Circular);
    diagonal: |x [3, 3]| joined([x.diagonal(1, 0, 1)?, x.trace()?]);
    diag_embed: |x [2]| x.diag_embed(-1, 0, 1);
    triangles: |x [2, 3]| joined([x.tril(0)?, x.triu(1)?]);
    gather: |x [2, 3]| x.gather(1, &indices([2, 2, 0, 1], x)?.reshape([2, 2])?);
    index_select: |x [3, 2]| x.index_select(0, &indices([2, 0, 2], x)?);
    take: |x [2, 2]| x.take(&indices([3, 0, 3], x)?);
    embedding: |table [3, 2]| table.embedding(&indices([1, 1, 2], table)?);
    masked_select: |x [5]| x.masked_select(&x.gt(0.0)?);
    scatter: |x [4], source [2]| x.scatter(0, &indices([3, 1], x)?, source);
    scatter_add: |x [3], source [3]| x.scatter_add(0, &indices([2, 0, 2], x)?, source);
    index_add: |x [3, 2], source [2, 2]| x.index_add(0, &indices([1, 1], x)?, source);
    index_copy: |x [3, 2], source [2, 2]| x.index_copy(0, &indices([2, 0], x)?, source);
    slice_assign: |x [2, 3], value [2]| changed(x, |y| y.slice_assign(s![.., ..;2], value));
    in_place: |x [3], other [3]| changed(x, |y| y.mul_(other).and_then(|()| y.tanh_()));
}

rows! {
    matmul: |a [2, 1, 2], b [2, 2]| a.matmul(b);
    matmul_of_vectors: |v [3], m [3, 2]| joined([v.matmul(m)?, m.t()?.matmul(v)?, v.dot(v)?]);
    bmm: |a [2, 2, 1], b [2, 1, 2]| a.bmm(b);
    outer: |a [2], b [3]| a.outer(b);
    linear: |x [2, 3], weight [2, 3], bias [2]| x.linear(weight, Some(bias));
    addmm: |x [2], a [2, 3], b [3, 2]| x.addmm(a, b, 0.5, 2.0);
    baddbmm: |x [2, 1, 2], a [2, 1, 2], b [2, 2, 2]| x.baddbmm(a, b, 0.5, 2.0);
    einsum: |a [2, 2, 2], b [2, 3]| Tensor::einsum("iij,jk->ki", &[a, b]);
    solve: |a [3, 3], b [3, 2]| invertible(a)?.solve(b);
    inv: |a [3, 3]| invertible(a)?.inv();
    det: |a [2, 3, 3]| a.det();
    slogdet: |a [3, 3]| Ok(invertible(a)?.slogdet()?.1);
    cholesky: |a [3, 3]| joined([symmetric_positive(a)?.cholesky()?, symmetric_positive(a)?.cholesky_upper()?]);
    qr_tall: |a [3, 2]| a.qr().and_then(|(q, r)| joined([q, r]));
    qr_wide: |a [2, 3]| a.qr().and_then(|(q, r)| joined([q, r]));
    svdvals: |a [3, 2]| a.svdvals();
    // Squares, since a vector's sign is arbitrary.
    svd: |a [3, 2]| a.svd().and_then(|(u, s, vh)| joined([u.square()?, s, vh.square()?]));
    eigvalsh: |a [3, 3]| symmetric_positive(a)?.eigvalsh();
    eigh: |a [3, 3]| symmetric_positive(a)?.eigh().and_then(|(values, vectors)| joined([values, vectors.square()?]));
}

fn window() -> ConvOptions {
    ConvOptions::new().with_stride(2).with_padding(1)
}

fn overlapping() -> PoolOptions {
    PoolOptions::new(3).with_stride(2).with_padding(1)
}

rows! {
    conv1d: |x [1, 2, 4], w [2, 1, 2], b [2]| x.conv1d(w, Some(b), window().with_groups(2).with_dilation(2));
    conv2d: |x [1, 1, 2, 3], w [2, 1, 2, 2]| x.conv2d(w, None, window());
    conv3d: |x [1, 2, 2, 2], w [1, 1, 2, 1, 2]| x.conv3d(w, None, ConvOptions::new().with_same_padding());
    conv_transpose1d: |x [1, 2, 2], w [2, 1, 3], b [1]| x.conv_transpose1d(w, Some(b), window().with_output_padding(1));
    conv_transpose2d: |x [1, 1, 2, 2], w [1, 2, 2, 2]| x.conv_transpose2d(w, None, window());
    max_pool: |x [1, 3, 4]| joined([x.max_pool1d(overlapping())?, x.max_pool2d(overlapping())?]);
    avg_pool: |x [1, 3, 4]| joined([x.avg_pool1d(overlapping())?, x.avg_pool2d(overlapping().with_count_include_pad(false))?]);
    adaptive_avg_pool: |x [1, 3, 3]| x.adaptive_avg_pool2d([2, 2]);
    interpolate_nearest: |x [1, 1, 3]| x.interpolate(5, InterpolateMode::Nearest);
    interpolate_linear: |x [1, 1, 2, 2]| x.interpolate([3, 3], InterpolateMode::Linear { align_corners: false });
    interpolate_cubic: |x [1, 1, 2, 2]| x.interpolate([3, 2], InterpolateMode::Cubic { align_corners: true });
    interpolate_antialias: |x [1, 1, 5, 2]| x.interpolate([2, 3], InterpolateMode::CubicAntialias);
    stft: |x [2, 7], window [4]| x.stft(StftOptions::new(4).with_hop_length(3).with_window(window))?.view_as_real();
    softmax: |x [2, 3]| joined([x.softmax(0)?, x.softmax(1)?]);
    log_softmax: |x [2, 3]| x.log_softmax(1);
    causal_softmax: |x [2, 3]| x.causal_softmax();
    class_losses: |x [2, 3]| internal::class_losses(x, &indices([2, 0], x)?);
    layer_norm: |x [2, 3], w [3], b [3]| x.layer_norm(3, Some(w), Some(b), 1e-5);
    rms_norm: |x [2, 3], w [3]| x.rms_norm(3, Some(w), 1e-5);
    group_norm: |x [1, 4, 2], w [4], b [4]| x.group_norm(2, Some(w), Some(b), 1e-5);
    batch_norm: |x [2, 2], w [2], b [2]| x.batch_norm(&w.zeros_like()?, &w.full_like(2.0)?, Some(w), Some(b), 1e-5);
    batch_norm_train: |x [2, 2, 2], w [2], b [2]| x.batch_norm_train(None, Some(w), Some(b), 0.1, 1e-5);
    normalize: |x [2, 3]| x.normalize(2.0, 1, 1e-12);
    rotary: |x [1, 1, 2, 4]| x.rotary(RotaryOptions::new().with_offset(3));
    causal_attention: |q [1, 1, 2, 2], k [1, 1, 3, 2], v [1, 1, 3, 2]| q.causal_attention(k, v);
    masked_grouped_attention: |q [2, 2, 2], k [1, 2, 2], v [1, 2, 1], mask [2, 2]| {
        q.scaled_dot_product_attention(k, v, AttentionOptions::new().with_mask(mask).with_grouped_queries(true))
    };
}

unary_rows!(wide => asinh lgamma digamma sinc selu softsign);
unary_rows!(Ok::<_, tensor_core::Error> => erfinv);
binary_rows!(logaddexp hypot copysign fmax fmin kron);

fn complex_parts(results: impl IntoIterator<Item = Tensor>) -> Result<Tensor> {
    joined(results.into_iter().map(|z| z.view_as_real()).collect::<Result<Vec<_>>>()?)
}

rows! {
    acosh: |x [5]| x.add(2.0)?.acosh();
    logit: |x [5]| x.affine(0.5, 0.5)?.logit(Some(0.2));
    celu: |x [5]| x.celu(0.7);
    xlogy: |a [3], b [3]| a.xlogy(positive(b)?);
    complex_arithmetic: |a [2, 2], b [2]| {
        let (a, b) = (a.view_as_complex()?, b.view_as_complex()?);
        complex_parts([a.mul(&b)?, a.div(&b)?, a.pow(&b)?, a.rsub(b.real()?)?.conj()?])
    };
    complex_functions: |z [3, 2]| {
        let z = z.view_as_complex()?;
        complex_parts([z.exp()?, z.log()?, z.sqrt()?, z.sin()?, Tensor::polar(&z.abs()?, &z.angle()?.mul(2)?)?])
    };
    complex_matmul: |a [2, 2, 2], b [2, 2]| a.view_as_complex()?.matmul(&b.view_as_complex()?)?.view_as_real();
    complex_writes: |x [3, 2], value [2]| {
        let (x, value) = (x.view_as_complex()?, value.view_as_complex()?);
        let written = changed(&x, |z| z.slice_mut(s![1..])?.mul_(&value))?;
        changed(&written, |z| z.index_accumulate_(idx![indices([0, 0, -1], &x)?], &value))?.flip(0)?.view_as_real()
    };
    fft: |z [2, 3, 2]| complex_parts([z.view_as_complex()?.fft(..)?, z.view_as_complex()?.ifft(0)?]);
    real_fft: |x [3, 4]| joined([x.rfft(..)?.view_as_real()?, x.rfft(0)?.square()?.irfft(0)?]);
    istft: |z [3, 3, 2], window [4]| z.view_as_complex()?.istft(StftOptions::new(4).with_window(&positive(window)?), None);
    index: |x [2, 3]| x.index(idx![indices([1, 1, -2], x)?, None, indices([0, 0, 2], x)?]);
    index_put: |x [2, 3], value [2]| changed(x, |y| y.index_put_(idx![.., indices([2, 0], x)?], value));
    masked_scatter: |x [4], source [4]| x.masked_scatter(&x.gt(0.0)?, source);
    scatter_reduce: |x [3], source [4]| {
        let kinds = [ScatterReduce::Prod, ScatterReduce::Mean, ScatterReduce::Max];
        let reduced = kinds.map(|kind| x.scatter_reduce(0, &indices([2, 0, 2, 2], x)?, source, kind, kind != ScatterReduce::Mean));
        joined(reduced.into_iter().collect::<Result<Vec<_>>>()?)
    };
    running_extremes: |x [5]| joined([x.cummax(0)?.0, x.logcumsumexp(0)?, x.kthvalue(2, 0)?.0, x.diff(2, 0)?, x.nanmean(0)?]);
    similarities: |a [2, 3], b [2, 3]| joined([a.cdist(b, 2.0)?, a.cdist(b, 3.0)?, a.cosine_similarity(b, 1, 1e-8)?]);
    cov: |x [2, 3], weights [3]| x.cov(1, None, Some(&positive(weights)?));
    cross: |a [2, 3], b [2, 3]| joined([a.cross(b, 1)?, a.tensordot(b, 0, 0)?]);
    triangular: |a [3, 3], b [3, 1]| joined([invertible(a)?.solve_triangular(b, Triangle::UnitUpper)?, b.cholesky_solve(&invertible(a)?)?]);
    pinv: |a [3, 2], b [3]| joined([a.t()?.pinv(None, None)?, a.lstsq(b)?]);
    matrix_functions: |a [3, 3]| joined([a.mul(2)?.matrix_exp()?, invertible(a)?.matrix_power(-3)?, a.matrix_norm(MatrixNorm::Nuclear, [0, 1])?]);
    grid_sample: |x [1, 1, 2, 3], maps [1, 2, 3]| {
        let (grid, options) = (maps.affine_grid([1, 1, 2, 2], false)?, GridOptions::new());
        joined([x.grid_sample(&grid, options.clone())?, x.grid_sample(&grid, options.with_mode(GridMode::Bicubic))?])
    };
    patches: |x [1, 2, 3]| x.unfold2d(PatchOptions::new(2).with_padding(1))?.square()?.fold2d([4, 5], 2);
    instance_norm: |x [2, 1, 3], weight [1]| x.instance_norm(None, Some(weight), None, 0.1, 1e-5);
    embedding_bag: |table [3, 2], weights [3]| {
        let options = BagOptions::new(BagMode::Sum).with_offsets(&indices([0, 2], table)?).with_weights(weights);
        table.embedding_bag(&indices([2, 0, 2], table)?, options)
    };
    gumbel_softmax: |x [4]| x.gumbel_softmax(0.7, false, 0, &mut Rng::new(1));
}
