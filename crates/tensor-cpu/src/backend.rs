//! The backend's state, and which module runs each of its fused kernels.

use std::sync::Arc;

use tensor_core::DType;
use tensor_core::Result;
use tensor_core::backend::inference::InferenceKernels;
use tensor_core::backend::{
    Attention, AttentionGradients, Backend, Bags, Blend, Buffer, CacheStep, Convolution, Factorizer, Fourier,
    FusedKernels, HostMemory, Memory, NormGradients, NormStatistics, Outcome, Recurrence, RecurrenceGradients,
    RecurrenceInputs, Rotation, RowNorm, Sampling, Usage, View, ViewMut, Window,
};

use crate::memory::{Pool, bytes, bytes_mut};
use crate::simd::Isa;
use crate::threads::Threads;
use crate::{attention, conv, norm, pooling, reduce, rotary};

pub(crate) struct Cpu {
    pub threads: Threads,
    pub pool: Arc<Pool>,
    pub isa: Isa,
    /// If false, every fused hook declines.
    pub fused: bool,
    /// Whether a product with quantized weights may round its other operand to 8 bits.
    pub rounds_activations: bool,
    /// If false, every convolution is a direct sum.
    pub winograd: bool,
}

impl Memory for Cpu {
    fn allocate(&self, bytes: usize) -> Result<Box<dyn Buffer>> {
        self.new_buffer(bytes)
    }

    fn adopt(&self, memory: Box<dyn HostMemory>) -> Result<Box<dyn Buffer>> {
        self.adopted_buffer(memory)
    }

    fn upload(&self, source: &[u8], target: &mut dyn Buffer) -> Result<()> {
        self.copy_bytes(source, bytes_mut(target));
        Ok(())
    }

    fn download(&self, source: &dyn Buffer, offset: usize, target: &mut [u8]) -> Result<()> {
        self.copy_bytes(&bytes(source)[offset..], target);
        Ok(())
    }

    fn copy(&self, source: View<'_>, target: ViewMut<'_>) -> Result<()> {
        crate::copy::copy(self, source, target);
        Ok(())
    }

    fn synchronize(&self) -> Result<()> {
        Ok(())
    }

    fn release_pool(&self) {
        self.pool.release();
    }

    fn usage(&self) -> Usage {
        self.pool.usage()
    }
}

impl Backend for Cpu {
    fn name(&self) -> &str {
        "cpu"
    }

    fn factorizer(&self) -> Factorizer<'_> {
        Factorizer::Own(self)
    }

    fn inference(&self) -> Option<&dyn InferenceKernels> {
        if self.fused { Some(self) } else { None }
    }
}

impl Cpu {
    #[inline]
    fn offer(&self, kernel: impl FnOnce() -> Result<Outcome>) -> Result<Outcome> {
        if self.fused { kernel() } else { Ok(Outcome::Declined) }
    }

    /// For a kernel that computes in `f32`. Core's compositions serve `f64`.
    #[inline]
    fn offer_in_f32(&self, dtype: DType, kernel: impl FnOnce() -> Result<Outcome>) -> Result<Outcome> {
        if dtype == DType::F64 { Ok(Outcome::Declined) } else { self.offer(kernel) }
    }
}

impl FusedKernels for Cpu {
    fn softmax(&self, input: View<'_>, log: bool, output: ViewMut<'_>) -> Result<Outcome> {
        self.offer_in_f32(input.dtype, || norm::softmax::forward(self, input, log, output))
    }

    fn softmax_backward(&self, output: View<'_>, grad: View<'_>, log: bool, result: ViewMut<'_>) -> Result<Outcome> {
        self.offer_in_f32(grad.dtype, || norm::softmax::backward(self, output, grad, log, result))
    }

    fn softmax_statistics(&self, input: View<'_>, max: ViewMut<'_>, log_sum: ViewMut<'_>) -> Result<Outcome> {
        self.offer_in_f32(input.dtype, || norm::softmax::statistics(self, input, max, log_sum))
    }

    fn row_norm(
        &self,
        norm: RowNorm<'_>,
        bias: Option<View<'_>>,
        output: ViewMut<'_>,
        statistics: NormStatistics<ViewMut<'_>>,
    ) -> Result<Outcome> {
        let forward =
            if norm.input.dtype == DType::F64 { norm::rows::forward::<f64> } else { norm::rows::forward::<f32> };
        self.offer(|| forward(self, norm, bias, output, statistics))
    }

    fn row_norm_backward(
        &self,
        norm: RowNorm<'_>,
        statistics: NormStatistics<View<'_>>,
        grad: View<'_>,
        gradients: NormGradients<'_>,
    ) -> Result<Outcome> {
        let backward = if grad.dtype == DType::F64 { norm::rows::backward::<f64> } else { norm::rows::backward::<f32> };
        self.offer(|| backward(self, norm, statistics, grad, gradients))
    }

    fn select_ranks(&self, input: View<'_>, descending: bool, first: usize, positions: ViewMut<'_>) -> Result<Outcome> {
        self.offer(|| reduce::sort::select(self, input, descending, first, positions).map(|()| Outcome::Done))
    }

    fn channel_moments(&self, input: View<'_>, mean: ViewMut<'_>, variance: ViewMut<'_>) -> Result<Outcome> {
        self.offer_in_f32(input.dtype, || norm::channels::moments(self, input, mean, variance))
    }

    fn batch_norm_backward(
        &self,
        input: View<'_>,
        weight: Option<View<'_>>,
        statistics: NormStatistics<View<'_>>,
        grad: View<'_>,
        gradients: NormGradients<'_>,
    ) -> Result<Outcome> {
        self.offer_in_f32(grad.dtype, || norm::channels::backward(self, input, weight, statistics, grad, gradients))
    }

    fn convolve(
        &self,
        convolution: &Convolution,
        input: View<'_>,
        weight: View<'_>,
        bias: Option<View<'_>>,
        output: ViewMut<'_>,
    ) -> Result<Outcome> {
        self.offer(|| conv::forward(self, convolution, input, weight, bias, output).map(|()| Outcome::Done))
    }

    fn convolve_backward_input(
        &self,
        convolution: &Convolution,
        grad: View<'_>,
        weight: View<'_>,
        result: ViewMut<'_>,
    ) -> Result<Outcome> {
        self.offer(|| conv::backward_input(self, convolution, grad, weight, result).map(|()| Outcome::Done))
    }

    fn convolve_backward_weight(
        &self,
        convolution: &Convolution,
        input: View<'_>,
        grad: View<'_>,
        result: ViewMut<'_>,
    ) -> Result<Outcome> {
        self.offer(|| conv::backward_weight(self, convolution, input, grad, result).map(|()| Outcome::Done))
    }

    fn fft(&self, fourier: Fourier, input: View<'_>, output: ViewMut<'_>) -> Result<Outcome> {
        self.offer(|| crate::fft::transform(self, fourier, input, output))
    }

    fn blend(&self, blend: Blend<'_>, output: ViewMut<'_>) -> Result<Outcome> {
        self.offer_in_f32(output.dtype, || crate::blend::forward(self, blend, output))
    }

    fn blend_backward(
        &self,
        blend: Blend<'_>,
        grad: View<'_>,
        input: ViewMut<'_>,
        weights: Option<ViewMut<'_>>,
    ) -> Result<Outcome> {
        self.offer_in_f32(grad.dtype, || crate::blend::backward(self, blend, grad, input, weights))
    }

    fn sample(&self, sampling: Sampling<'_>, output: ViewMut<'_>) -> Result<Outcome> {
        self.offer_in_f32(output.dtype, || Ok(crate::sampling::forward(self, sampling, output)))
    }

    fn sample_backward(
        &self,
        sampling: Sampling<'_>,
        grad: View<'_>,
        pictures: Option<ViewMut<'_>>,
        positions: Option<[ViewMut<'_>; 2]>,
    ) -> Result<Outcome> {
        self.offer_in_f32(grad.dtype, || Ok(crate::sampling::backward(self, sampling, grad, pictures, positions)))
    }

    fn reduce_bags(&self, bags: Bags<'_>, output: ViewMut<'_>) -> Result<Outcome> {
        self.offer(|| Ok(crate::bags::reduce(self, bags, output)))
    }

    fn squared_distances(&self, rows: View<'_>, columns: View<'_>, output: ViewMut<'_>) -> Result<Outcome> {
        self.offer_in_f32(rows.dtype, || Ok(crate::distances::squared(self, rows, columns, output)))
    }

    fn squared_distances_backward(
        &self,
        rows: View<'_>,
        columns: View<'_>,
        grad: View<'_>,
        result: ViewMut<'_>,
    ) -> Result<Outcome> {
        self.offer_in_f32(rows.dtype, || Ok(crate::distances::gradient(self, rows, columns, grad, result)))
    }

    fn complex_product(&self, left: View<'_>, right: View<'_>, output: ViewMut<'_>) -> Result<Outcome> {
        self.offer(|| Ok(crate::complex_product::multiply(self, left, right, output)))
    }

    fn running_extreme(&self, input: View<'_>, greatest: bool, positions: ViewMut<'_>) -> Result<Outcome> {
        self.offer(|| Ok(reduce::scan::running_extreme(self, input, greatest, positions)))
    }

    fn adaptive_mean(&self, source: View<'_>, is_gradient: bool, output: ViewMut<'_>) -> Result<Outcome> {
        self.offer(|| pooling::adaptive::mean(self, source, is_gradient, output))
    }

    fn flip(&self, source: View<'_>, dims: u64, output: ViewMut<'_>) -> Result<Outcome> {
        self.offer(|| Ok(crate::flip::flip(self, source, dims, output)))
    }

    fn triangle(&self, source: View<'_>, keeps_lower: bool, diagonal: i64, output: ViewMut<'_>) -> Result<Outcome> {
        self.offer(|| Ok(crate::triangle::triangle(self, source, keeps_lower, diagonal, output)))
    }

    fn search_sorted(
        &self,
        sequences: View<'_>,
        values: View<'_>,
        right: bool,
        places: ViewMut<'_>,
    ) -> Result<Outcome> {
        self.offer(|| Ok(crate::search::search_sorted(self, sequences, values, right, places)))
    }

    fn alignment_paths(&self, emissions: View<'_>, skip_cost: View<'_>, paths: ViewMut<'_>) -> Result<Outcome> {
        self.offer_in_f32(paths.dtype, || Ok(crate::alignment::paths(self, emissions, skip_cost, paths)))
    }

    fn recurrence(
        &self,
        recurrence: Recurrence<'_>,
        inputs: RecurrenceInputs<'_>,
        output: ViewMut<'_>,
        saved: Option<ViewMut<'_>>,
    ) -> Result<Outcome> {
        self.offer(|| crate::recurrence::forward(self, recurrence, inputs, output, saved))
    }

    fn recurrence_backward(
        &self,
        recurrence: Recurrence<'_>,
        saved: View<'_>,
        grad: View<'_>,
        gradients: RecurrenceGradients<'_>,
    ) -> Result<Outcome> {
        self.offer(|| crate::recurrence::backward(self, recurrence, saved, grad, gradients))
    }

    fn scatter_extreme(
        &self,
        target: ViewMut<'_>,
        dim: usize,
        index: View<'_>,
        source: View<'_>,
        greatest: bool,
    ) -> Result<Outcome> {
        self.offer(|| crate::indexing::scatter_extreme(self, target, dim, index, source, greatest))
    }

    fn rotate_and_append(
        &self,
        step: CacheStep<'_>,
        query: ViewMut<'_>,
        keys: ViewMut<'_>,
        values: ViewMut<'_>,
    ) -> Result<Outcome> {
        Ok(crate::rotary::rotate_and_append(self, step, [query, keys, values]))
    }

    fn rotate(&self, rotation: Rotation<'_>, input: View<'_>, output: ViewMut<'_>) -> Result<Outcome> {
        self.offer(|| rotary::rotate(self, rotation, input, output))
    }

    fn attention(
        &self,
        attention: Attention<'_>,
        output: ViewMut<'_>,
        statistics: Option<ViewMut<'_>>,
    ) -> Result<Outcome> {
        self.offer(|| attention::forward(self, attention, output, statistics).map(|()| Outcome::Done))
    }

    fn attention_backward(
        &self,
        attention: Attention<'_>,
        output: View<'_>,
        statistics: View<'_>,
        grad: View<'_>,
        gradients: AttentionGradients<'_>,
    ) -> Result<Outcome> {
        self.offer(|| attention::backward(self, attention, output, statistics, grad, gradients).map(|()| Outcome::Done))
    }

    fn max_pool(
        &self,
        window: &Window,
        input: View<'_>,
        output: ViewMut<'_>,
        winners: Option<ViewMut<'_>>,
    ) -> Result<Outcome> {
        self.offer_in_f32(input.dtype, || pooling::forward::max(self, window, input, output, winners))
    }

    fn max_pool_backward(
        &self,
        window: &Window,
        winners: View<'_>,
        grad: View<'_>,
        result: ViewMut<'_>,
    ) -> Result<Outcome> {
        self.offer_in_f32(grad.dtype, || pooling::backward::max(self, window, winners, grad, result))
    }

    fn avg_pool(&self, window: &Window, count_padding: bool, input: View<'_>, output: ViewMut<'_>) -> Result<Outcome> {
        self.offer_in_f32(input.dtype, || pooling::forward::average(self, window, count_padding, input, output))
    }

    fn avg_pool_backward(
        &self,
        window: &Window,
        count_padding: bool,
        grad: View<'_>,
        result: ViewMut<'_>,
    ) -> Result<Outcome> {
        self.offer_in_f32(grad.dtype, || pooling::backward::average(self, window, count_padding, grad, result))
    }
}
