//! The options of `MultiHeadAttention`, padded batches, and calls that fail.

use tensor_core::{DType, ErrorKind, Result, RotaryOptions, RotaryTable, Tensor, autocast, no_grad, s};
use tensor_nn::{
    AttentionConfig, AttentionInputs, BlockConfig, Init, KvCache, Layer, Linear, Module, MultiHeadAttention, SwiGlu,
    TransformerBlock,
};

use crate::fixture::{assert_close, assert_refused, init, init64, separate_device, values, wave, wave32};

const FREQUENCIES: [f64; 2] = [0.9, 0.07];

/// 4 heads of 6 features share 2 key heads, with every option at once.
fn unusual() -> AttentionConfig {
    let config = AttentionConfig::new(10, 4).with_kv_heads(2).with_head_size(6).with_separate_projections(true);
    let config = config.with_projection_biases([true, false, true, false]).with_qk_norm(0.01).with_qk_norm_offset(1.0);
    config.with_causal(true).with_window(3).with_scale(0.6).with_soft_cap(1.5)
}

fn layer(config: AttentionConfig) -> Result<MultiHeadAttention> {
    let attention = MultiHeadAttention::new(config, &mut init64())?;
    for (number, parameter) in attention.parameters().iter().enumerate() {
        parameter.set(&wave(&parameter.shape(), number as f64))?;
    }
    Ok(attention.with_rotary_table(&RotaryTable::from_frequencies(&FREQUENCIES)?.with_factor(1.2)))
}

/// What `layer(unusual())` is defined to give for one sequence, in plain loops.
fn by_definition(attention: &MultiHeadAttention, x: &Tensor, positions: &[f64]) -> Result<Tensor> {
    let state = attention.state_dict();
    let heads = |linear: Option<&Linear>, norm: Option<&str>| -> Result<Vec<Vec<Vec<f64>>>> {
        let projected = values(&linear.unwrap().forward(x)?);
        let head = |features: &[f64], position: f64| {
            let Some(norm) = norm else { return features.to_vec() };
            let rms = (features.iter().map(|x| x * x).sum::<f64>() / 6.0 + 0.01).sqrt();
            let weight = values(state.get(norm).unwrap());
            let mut head: Vec<_> = features.iter().zip(weight).map(|(x, weight)| x / rms * (1.0 + weight)).collect();
            for (pair, frequency) in FREQUENCIES.into_iter().enumerate() {
                let ((sin, cos), a, b) = ((position * frequency).sin_cos(), head[pair], head[pair + 2]);
                (head[pair], head[pair + 2]) = (1.2 * (a * cos - b * sin), 1.2 * (a * sin + b * cos));
            }
            head
        };
        let rows = projected.chunks(projected.len() / positions.len()).zip(positions);
        Ok(rows.map(|(row, &position)| row.chunks(6).map(|features| head(features, position)).collect()).collect())
    };
    let queries = heads(attention.q_proj(), Some("q_norm.weight"))?;
    let (keys, values) = (heads(attention.k_proj(), Some("k_norm.weight"))?, heads(attention.v_proj(), None)?);
    let mut mixed = Vec::new();
    for (at, head) in (0..positions.len()).flat_map(|at| (0..4).map(move |head| (at, head))) {
        let product = |key: usize| queries[at][head].iter().zip(&keys[key][head / 2]).map(|(q, k)| q * k).sum::<f64>();
        let power = |key: usize| (1.5 * (0.6 * product(key) / 1.5).tanh()).exp();
        let seen = || at.saturating_sub(2)..=at;
        let total: f64 = seen().map(power).sum();
        mixed.extend((0..6).map(|i| seen().map(|key| power(key) / total * values[key][head / 2][i]).sum::<f64>()));
    }
    attention.o_proj().forward(&Tensor::from_vec(mixed, [positions.len(), 24], x.device())?)
}

#[test]
fn all_options_together_follow_their_definitions() -> Result<()> {
    let (attention, x) = (layer(unusual())?, wave(&[2, 7, 10], 0.3));
    let shapes: Vec<_> = attention.state_dict().iter().map(|(name, x)| format!("{name}{}", x.shape())).collect();
    let expected = "q_proj.weight[24, 10] q_proj.bias[24] k_proj.weight[12, 10] v_proj.weight[12, 10] v_proj.bias[12] \
                    o_proj.weight[10, 24] q_norm.weight[6] k_norm.weight[6]";
    assert_eq!(shapes.join(" "), expected);

    let counted = [0.0, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0];
    assert_close(&attention.forward(&x)?.get(1)?, &values(&by_definition(&attention, &x.get(1)?, &counted)?), 1e-12);
    let given = [counted, [9.0, 2.0, 2.0, 40.0, 0.0, 1.0, 7.0]];
    let inputs = AttentionInputs::new().with_positions(&Tensor::new(given, x.device())?.cast(DType::I32)?);
    let y = attention.forward_given(&x, &inputs, None)?;
    for (row, positions) in given.iter().enumerate() {
        assert_close(&y.get(row)?, &values(&by_definition(&attention, &x.get(row)?, positions)?), 1e-12);
    }
    Ok(())
}

#[test]
fn each_row_of_a_cached_batch_gets_the_outputs_and_gradients_of_its_whole_sequence() -> Result<()> {
    let (attention, x) = (layer(unusual())?, wave(&[3, 12, 10], 0.3).requires_grad()?);
    let (mut cache, mut outputs) = (KvCache::new(), [vec![], vec![], vec![]]);
    for counts in [[4, 1, 0], [1, 1, 1], [0, 3, 2], [2, 2, 2], [1, 1, 1]] {
        let chunk = |row: usize| x.get(row)?.narrow(0, cache.lengths().get(row).map_or(0, |&len| len), 4);
        let chunks = Tensor::stack(&[chunk(0)?, chunk(1)?, chunk(2)?], 0)?;
        let y = attention.forward_given(&chunks, &AttentionInputs::new().with_counts(&counts), Some(&mut cache))?;
        for (row, outputs) in outputs.iter_mut().enumerate() {
            outputs.push(y.get(row)?.narrow(0, 0, counts[row])?);
        }
    }
    assert_eq!(cache.lengths(), [8, 8, 6]);
    let alone = |row: usize| attention.forward(&x.get(row)?.narrow(0, 0, cache.lengths()[row])?);
    let (got, want) = (Tensor::cat(&outputs.concat(), 0)?, Tensor::cat(&[alone(0)?, alone(1)?, alone(2)?], 0)?);
    assert_close(&got, &values(&want), 1e-12);
    let [got, want] = [got, want].map(|y| y.mul(wave(&[22, 10], 1.0))?.sum(..)?.backward());
    let (got, want) = (got?, want?);
    for id in attention.parameters().iter().map(|parameter| parameter.id()).chain([x.id()]) {
        assert_close(got.get(id).unwrap(), &values(want.get(id).unwrap()), 1e-11);
    }
    Ok(())
}

#[test]
fn every_way_of_naming_the_padding_gives_each_row_its_own_result() -> Result<()> {
    let (attention, x) = (layer(AttentionConfig::new(12, 3).with_window(3))?, wave(&[2, 6, 12], 0.0));
    let (cpu, bias) = (x.device(), wave(&[3, 6, 6], 2.0));
    let padding = Tensor::new([[1, 1, 1, 1, 1, 1], [1, 1, 0, 0, 0, 0]], cpu)?;
    let alone = attention.forward_with(&x.slice(s![1, ..2])?, Some(&bias.slice(s![.., ..2, ..2])?), None)?;
    let biased = AttentionInputs::new().with_mask(&bias);
    for inputs in [
        biased.clone().with_padding_mask(&padding),
        biased.clone().with_key_lengths(&Tensor::new([6, 2], cpu)?),
        biased.clone().with_counts(&[6, 2]),
        biased.clone().with_counts(&[6, 4]).with_key_lengths(&Tensor::new([9, 2], cpu)?),
    ] {
        assert_close(&attention.forward_given(&x, &inputs, None)?.slice(s![1, ..2])?, &values(&alone), 1e-12);
    }
    let left = AttentionInputs::new().with_padding_mask(&padding.flip(1)?.cast(DType::Bool)?);
    let alone = attention.forward(&x.slice(s![1, 4..])?)?;
    assert_close(&attention.forward_given(&x, &left, None)?.slice(s![1, 4..])?, &values(&alone), 1e-12);
    Ok(())
}

#[test]
fn a_cached_memory_answers_like_the_memory_and_follows_its_rows() -> Result<()> {
    for separate in [false, true] {
        let config = AttentionConfig::new(10, 2).with_head_size(4).with_separate_projections(separate);
        let (attention, x, memory) = (layer(config)?, wave(&[2, 3, 10], 0.0), wave(&[2, 5, 10], 1.0).requires_grad()?);
        let mut cached = attention.cache_memory(&memory, Some(&[2, 5]))?;
        cached.select_rows(&[1, 0])?;
        let got = attention.forward_memory(&x, &cached, &AttentionInputs::new())?.get(1)?;
        let want = attention.forward_cross(&x.get(1)?, &memory.slice(s![0, ..2])?, None)?;
        assert_close(&got, &values(&want), 1e-12);
        let [got, want] = [got, want].map(|y| y.sum(..).unwrap().backward().unwrap());
        assert_close(got.get(&memory).unwrap(), &values(want.get(&memory).unwrap()), 1e-12);
    }
    Ok(())
}

#[test]
fn a_step_of_unequal_rows_uploads_nothing_and_copies_no_cache() -> Result<()> {
    let device = separate_device();
    let config = unusual().with_rotary(RotaryOptions::new());
    let block = TransformerBlock::new(BlockConfig::new(config, 8), &mut Init::random(0, &device))?;
    let (x, mut cache) = (Tensor::ones([3, 5, 10], DType::F32, &device)?, KvCache::with_capacity(4096));
    block.forward_given(&x, &AttentionInputs::new().with_counts(&[5, 2, 3]), Some(&mut cache))?;
    cache.select_rows(&[2, 0, 1])?;
    let before = device.counters();
    for _ in 0..3 {
        no_grad(|| block.forward_with(&x.narrow(1, 0, 1)?, None, Some(&mut cache)))?;
    }
    let after = device.counters();
    assert_eq!((after.uploads, after.downloads), (before.uploads, before.downloads));
    assert_eq!(
        (after.system_allocations - before.system_allocations < 30, after.peak_bytes),
        (true, before.peak_bytes)
    );
    assert_eq!(cache.lengths(), [6, 8, 5]);
    Ok(())
}

#[test]
fn a_block_that_fails_at_any_allocation_leaves_its_cache_and_its_dropout_as_they_were() -> Result<()> {
    let device = separate_device();
    let config = BlockConfig::new(unusual().with_dropout(0.2), 64).with_dropout(0.2);
    let block = TransformerBlock::new(config, &mut Init::random(0, &device))?;
    let (x, mut prompt) = (wave32(&[2, 5, 10], 0.0).to_device(&device)?, KvCache::new());
    block.forward_given(&x, &AttentionInputs::new().with_counts(&[5, 2]), Some(&mut prompt))?;
    let (state, step) = (block.training_state(), |cache: &mut KvCache| block.forward_with(&x, None, Some(cache)));
    let want = values(&step(&mut prompt.clone())?);
    for allowed in 0.. {
        block.load_training_state(&state)?;
        let mut cache = prompt.clone();
        let Err(error) = tensor_cpu::with_failing_allocation(&device, allowed, || step(&mut cache)).0 else {
            assert!(allowed > 20);
            break;
        };
        assert_eq!((error.kind(), cache.lengths()), (ErrorKind::OutOfMemory, &[5, 2][..]));
        assert_close(&step(&mut cache)?, &want, 0.0);
    }
    Ok(())
}

#[test]
fn a_prompt_cached_in_f32_goes_on_under_autocast() -> Result<()> {
    let (attention, x) = (MultiHeadAttention::new(unusual(), &mut init())?, wave32(&[2, 4, 10], 0.0));
    let mut cache = KvCache::new();
    attention.forward_with(&x.narrow(1, 0, 3)?, None, Some(&mut cache))?;
    let last = autocast(DType::BF16, || attention.forward_with(&x.narrow(1, 3, 1)?, None, Some(&mut cache)))?;
    assert_close(&last, &values(&attention.forward(&x)?.narrow(1, 3, 1)?), 0.02);
    Ok(())
}

#[test]
fn a_first_call_that_fails_does_not_decide_the_shape_of_the_cache() -> Result<()> {
    let (attention, mut cache) = (layer(unusual())?, KvCache::new());
    assert!(attention.forward_with(&wave(&[2, 3, 10], 0.0), Some(&wave(&[7], 0.0)), Some(&mut cache)).is_err());
    attention.forward_with(&wave(&[5, 1, 10], 0.0), None, Some(&mut cache))?;
    assert_eq!(cache.lengths(), [1; 5]);
    Ok(())
}

#[test]
fn norms_and_a_cache_run_in_halves_and_under_autocast() -> Result<()> {
    let (x, cpu) = (wave32(&[2, 4, 10], 0.0), tensor_cpu::device());
    for config in [unusual(), unusual().with_qk_norm_offset(0.0)] {
        let attention = MultiHeadAttention::new(config.with_rotary(RotaryOptions::new()), &mut init())?;
        let inputs =
            AttentionInputs::new().with_mask(&wave32(&[4], 0.0)).with_padding_mask(&Tensor::new([[1; 4]], &cpu)?);
        let run = |x: &Tensor| attention.forward_given(x, &inputs, Some(&mut KvCache::new()));
        let (want, mixed) = (values(&run(&x)?), autocast(DType::BF16, || run(&x))?);
        attention.cast_to(DType::BF16)?;
        for got in [mixed, run(&x.cast(DType::BF16)?)?] {
            assert_eq!(got.dtype(), DType::BF16);
            assert_close(&got, &want, 0.02);
        }
    }
    Ok(())
}

#[test]
fn settings_that_cannot_be_honoured_are_refused() -> Result<()> {
    let new = |config: AttentionConfig| MultiHeadAttention::new(config, &mut init());
    assert_refused(new(unusual().with_separate_projections(false)), "only separate projections");
    assert_refused(new(unusual().with_window(0)), "at least 1 position");
    assert_refused(new(unusual().with_head_size(0)), "at least 1 feature");
    assert_refused(new(AttentionConfig::new(8, 2).with_qk_norm_offset(1.0)), "with_qk_norm");
    assert!(new(unusual().with_head_size(usize::MAX)).is_err());

    let (attention, x) = (layer(unusual())?, wave(&[2, 3, 10], 0.0));
    let given = |inputs: AttentionInputs| attention.forward_given(&x, &inputs, None);
    assert_refused(given(AttentionInputs::new().with_counts(&[1])), "1 counts for 2 rows");
    assert_refused(given(AttentionInputs::new().with_counts(&[1, 4])), "a count of 4 exceeds");
    assert_refused(given(AttentionInputs::new().with_padding_mask(&wave(&[2, 3], 0.0))), "bools or integers");
    assert_refused(
        given(AttentionInputs::new().with_padding_mask(&Tensor::new([[1], [1]], x.device())?)),
        "[batch, 3]",
    );
    assert_refused(attention.forward_memory(&x, &KvCache::new(), &AttentionInputs::new()), "cache is new");

    let (two_sided, mut cache) = (layer(unusual().with_causal(false))?, KvCache::new());
    two_sided.forward_with(&x, None, Some(&mut cache))?;
    assert_refused(two_sided.forward_with(&x, None, Some(&mut cache)), "two-sided window");
    Ok(())
}

#[test]
fn swiglu_takes_layers_with_biases_and_lends_them_out() -> Result<()> {
    let linear = |inputs, outputs| Linear::new(inputs, outputs, &mut init64());
    assert_refused(SwiGlu::from_projections(linear(3, 5)?, linear(3, 5)?, linear(4, 3)?), "do not fit");
    let (mlp, x) = (SwiGlu::from_projections(linear(3, 5)?, linear(3, 5)?, linear(5, 3)?)?, wave(&[2, 3], 0.0));
    mlp.up_proj().bias().unwrap().set(&wave(&[5], 1.0))?;
    let hidden = mlp.gate_proj().forward(&x)?.silu()?.mul(mlp.up_proj().forward(&x)?)?;
    assert_close(&mlp.forward(&x)?, &values(&mlp.down_proj().forward(&hidden)?), 1e-12);
    Ok(())
}
