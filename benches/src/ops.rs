//! Single ops outside the usual layers: the twins of group `ops` in `torch_bench.py`.

use tensor_core::{
    DType, GridOptions, InterpolateMode, PatchOptions, Result, Rng, ScatterReduce, StftOptions, Tensor, idx,
};
use tensor_nn::loss::Ctc;

use crate::setup::{Setup, Step, forward};

workloads![
    unfold_train,
    grid_sample_train,
    resize_antialias,
    index_train,
    scatter_max_train,
    unique,
    searchsorted,
    ctc_train,
    stft_400,
    stft_2048,
    rfft2_train,
    matmul_complex,
];

const IMAGES: &[usize] = &[8, 64, 36, 44];

fn unfold_train(setup: &mut Setup) -> Result<Step> {
    let images = setup.randn(IMAGES)?;
    setup.forward_backward([images], |[x]| x.unfold2d(PatchOptions::new(3).with_padding(1)))
}

fn grid_sample_train(setup: &mut Setup) -> Result<Step> {
    let leaves = [setup.randn(IMAGES)?, Rng::new(1).uniform_in(-1.0..1.0, [8, 36, 44, 2], DType::F32, &setup.device)?];
    setup.forward_backward(leaves, |[x, grid]| x.grid_sample(grid, GridOptions::new()))
}

fn resize_antialias(setup: &mut Setup) -> Result<Step> {
    forward([setup.randn(&[4, 3, 480, 640])?], |[x]| x.interpolate(224, InterpolateMode::LinearAntialias))
}

fn index_train(setup: &mut Setup) -> Result<Step> {
    let (matrix, at) = (setup.randn(&[1000, 1300])?, setup.randint(1000, &[2, 200_000])?);
    setup.forward_backward([matrix], move |[x]| x.index(idx![at.get(0)?, at.get(1)?]))
}

fn scatter_max_train(setup: &mut Setup) -> Result<Step> {
    let (values, nodes) = (setup.randn(&[50_000, 64])?, setup.randint(5000, &[50_000])?);
    setup.forward_backward([values], move |[values]| {
        let index = nodes.unsqueeze(1)?.expand(values.shape())?;
        Tensor::zeros([5000, 64], DType::F32, values.device())?.scatter_reduce(
            0,
            &index,
            values,
            ScatterReduce::Max,
            false,
        )
    })
}

fn unique(setup: &mut Setup) -> Result<Step> {
    forward([setup.randint(50_000, &[500_000])?], |[x]| x.unique())
}

fn searchsorted(setup: &mut Setup) -> Result<Step> {
    let (sorted, _) = setup.randn(&[10_000])?.sort(0, false)?;
    forward([sorted, setup.randn(&[300_000])?], |[sorted, values]| sorted.searchsorted(values, false))
}

fn ctc_train(setup: &mut Setup) -> Result<Step> {
    let (logits, targets) = (setup.randn(&[200, 16, 40])?, setup.randint(39, &[16, 30])?.add(1)?);
    setup.forward_backward([logits], move |[x]| Ctc::new().compute(&x.log_softmax(2)?, &targets, &[200; 16], &[30; 16]))
}

fn spectrogram(setup: &mut Setup, size: usize) -> Result<Step> {
    let options = StftOptions::new(size).with_window(&Tensor::hann_window(size, true, DType::F32, &setup.device)?);
    forward([setup.randn(&[2, 160_000])?], move |[x]| x.stft(options.clone())?.abs())
}

fn stft_400(setup: &mut Setup) -> Result<Step> {
    spectrogram(setup, 400)
}

fn stft_2048(setup: &mut Setup) -> Result<Step> {
    spectrogram(setup, 2048)
}

fn rfft2_train(setup: &mut Setup) -> Result<Step> {
    let images = setup.randn(&[8, 32, 64, 64])?;
    setup.forward_backward([images], |[x]| x.rfft([-2, -1])?.view_as_real())
}

fn matmul_complex(setup: &mut Setup) -> Result<Step> {
    forward([setup.randn_as(DType::C64, &[384, 384])?, setup.randn_as(DType::C64, &[384, 384])?], |[a, b]| a.matmul(b))
}
