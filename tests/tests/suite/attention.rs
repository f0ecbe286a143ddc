//! The options of attention and of the rotary table, against their definitions in plain ops on the CPU.

use tensor_core::autograd::{Backward, GradCheck, checkpoint};
use tensor_core::{AttentionOptions, DType, Device, Result, Rng, RotaryOptions, RotaryTable, Tensor, s};

use crate::device;
use crate::expect::{assert_values, assert_within, elements, gradients};

/// Two rows of four heads, which share two key heads.
#[derive(Clone, Copy, Debug, Default)]
struct Case {
    queries: usize,
    keys: usize,
    offsets: Option<[i64; 2]>,
    lengths: Option<[i64; 2]>,
    window: Option<usize>,
    soft_cap: Option<f64>,
    /// Which dimensions of the scores a learnt `f32` bias has.
    bias: Option<[bool; 4]>,
    dropout: f64,
}

const WIDTH: usize = 16;

impl Case {
    fn scores(&self) -> [usize; 4] {
        [2, 4, self.queries, self.keys]
    }

    /// Bools `[2, 1, rows, columns]`.
    fn table(rows: usize, columns: usize, entry: impl Fn(usize, i64, i64) -> bool) -> Result<Tensor> {
        let at =
            |index: usize| entry(index / columns / rows, (index / columns % rows) as i64, (index % columns) as i64);
        Tensor::from_vec((0..2 * rows * columns).map(at).collect(), [2, 1, rows, columns], &tensor_cpu::device())
    }

    fn by_definition(&self, inputs: &[Tensor]) -> Result<Tensor> {
        let visible = Case::table(self.queries, self.keys, |row, query, key| {
            let position = query + self.offsets.map_or(0, |offsets| offsets[row]);
            (self.offsets.is_none() || key <= position)
                && self.lengths.is_none_or(|lengths| key < lengths[row])
                && self.window.is_none_or(|size| key.abs_diff(position) < size as u64)
        })?;
        let repeated = |x: &Tensor| x.index_select(1, &Tensor::new([0, 0, 1, 1], x.device())?);
        let mut scores = inputs[0].matmul(&repeated(&inputs[1])?.mt()?)?.div((WIDTH as f64).sqrt())?;
        if let Some(cap) = self.soft_cap {
            scores = scores.div(cap)?.tanh()?.mul(cap)?;
        }
        let powers = inputs.get(3).map_or(Ok(scores.clone()), |bias| scores.add(bias))?.exp()?.mul(&visible)?;
        let weights = powers.div(powers.sum(tensor_core::Keep(-1))?.clamp_min(1e-100)?)?;
        weights.dropout(self.dropout, &mut Rng::new(7))?.matmul(&repeated(&inputs[2])?)
    }

    fn attend(&self, inputs: &[Tensor]) -> Result<Tensor> {
        let mut options = AttentionOptions::new().with_grouped_queries(true).with_dropout(self.dropout, Rng::new(7));
        if let Some(offsets) = self.offsets {
            options = options.with_causal_offsets(&Tensor::new(offsets, inputs[0].device())?);
        }
        if let Some(lengths) = self.lengths {
            options = options.with_key_lengths(&Tensor::new(lengths, inputs[0].device())?.cast(DType::I32)?);
        }
        let options = self.window.into_iter().fold(options, AttentionOptions::with_window);
        let options = self.soft_cap.into_iter().fold(options, AttentionOptions::with_soft_cap);
        let options = inputs.get(3).into_iter().fold(options, AttentionOptions::with_mask);
        inputs[0].scaled_dot_product_attention(&inputs[1], &inputs[2], options)
    }

    /// Values that `dtype` holds exactly, in `f64` on the CPU.
    fn inputs(&self, dtype: DType) -> Result<Vec<Tensor>> {
        let bias = self.bias.map(|has| [0, 1, 2, 3].map(|dim| if has[dim] { self.scores()[dim] } else { 1 }));
        let (mut rng, shared) = (Rng::new(1), [2, 2, self.keys, WIDTH]);
        let shapes = [[2, 4, self.queries, WIDTH], shared, shared].into_iter().chain(bias);
        shapes.map(|shape| rng.normal(shape, dtype, &tensor_cpu::device())?.cast(DType::F64)).collect()
    }

    fn check(&self, device: &Device, dtype: DType, tolerance: f64) -> Result<()> {
        let exact = self.inputs(dtype)?;
        let is_stale =
            Case::table(self.keys, 1, |row, key, _| self.lengths.is_some_and(|lengths| key >= lengths[row]))?;
        let stored = |(number, input): (usize, &Tensor)| match number {
            0 => input.cast(dtype)?.to_device(device),
            1 | 2 => input.masked_fill(&is_stale, f64::NAN)?.cast(dtype)?.to_device(device),
            _ => input.cast(DType::F32)?.to_device(device),
        };
        let inputs = exact.iter().enumerate().map(stored).collect::<Result<Vec<_>>>()?;
        println!("{dtype} {self:?}");
        assert_within(&self.attend(&inputs)?, &elements(&self.by_definition(&exact)?), tolerance);

        let weighted = |y: Tensor| y.mul(exact[0].cast(y.dtype())?.to_device(y.device())?);
        let got = gradients(&inputs.iter().collect::<Vec<_>>(), |inputs| weighted(self.attend(inputs)?))?;
        let want = gradients(&exact.iter().collect::<Vec<_>>(), |inputs| weighted(self.by_definition(inputs)?))?;
        got.iter().zip(&want).for_each(|(got, want)| assert_within(got, &elements(want), 4.0 * tolerance));
        Ok(())
    }
}

fn cases() -> [Case; 9] {
    let (square, step) =
        (Case { queries: 140, keys: 140, ..Case::default() }, Case { queries: 1, keys: 200, ..Case::default() });
    let (offsets, lengths) = (Some([90, -3]), Some([120, 37]));
    [
        Case { window: Some(9), lengths, ..square },
        Case { window: Some(70), offsets: Some([0, 0]), soft_cap: Some(0.7), ..square },
        Case { lengths: Some([-1, 999]), dropout: 0.3, ..square },
        Case { offsets: Some([199, 0]), lengths: Some([200, 1]), ..step },
        Case { offsets: Some([150, 3]), lengths: Some([151, 4]), window: Some(20), soft_cap: Some(2.0), ..step },
        Case { queries: 3, offsets, bias: Some([true, false, false, true]), ..step },
        Case { queries: 70, offsets, lengths, window: Some(33), soft_cap: Some(2.0), dropout: 0.2, ..step },
        Case { queries: 33, keys: 41, bias: Some([false, true, true, true]), soft_cap: Some(2.0), ..step },
        // The bias's gradient takes several pieces of each head.
        Case {
            queries: 131,
            keys: 1031,
            offsets: Some([900, 5]),
            bias: Some([false, true, false, true]),
            dropout: 0.2,
            ..step
        },
    ]
}

#[test]
fn windows_caps_lengths_offsets_biases_and_dropout_combine() -> Result<()> {
    cases().iter().try_for_each(|case| case.check(&device(), DType::F32, 1e-5))
}

#[test]
fn they_combine_in_halves() -> Result<()> {
    cases().iter().try_for_each(|case| case.check(&device(), DType::BF16, 0.015))
}

#[test]
fn they_combine_without_a_kernel() -> Result<()> {
    let composing = tensor_cpu::Builder::new().without_fused_kernels().build()?;
    cases().iter().try_for_each(|case| case.check(&composing, DType::F32, 1e-5))
}

#[test]
fn they_have_second_derivatives() -> Result<()> {
    let case = Case { queries: 2, keys: 3, bias: Some([false, true, true, true]), ..cases()[6] };
    let case = Case { offsets: Some([1, 0]), lengths: Some([3, 1]), window: Some(2), ..case };
    GradCheck::new().with_second_order(true).run(|inputs| case.attend(inputs), &case.inputs(DType::F64)?)
}

#[test]
fn a_checkpoint_drops_the_same_weights_again() -> Result<()> {
    let (case, device) = (cases()[6], device());
    let inputs: Vec<_> =
        case.inputs(DType::F32)?.iter().map(|x| x.cast(DType::F32)?.to_device(&device)).collect::<Result<_>>()?;
    let rng = std::sync::Mutex::new(Rng::new(3));
    let attend = |x: &[Tensor], rng: Rng| {
        x[0].scaled_dot_product_attention(
            &x[1],
            &x[2],
            AttentionOptions::new().with_grouped_queries(true).with_dropout(0.5, rng),
        )
    };
    let inputs: Vec<_> = inputs.iter().collect();
    let want = gradients(&inputs, |x| attend(x, Rng::new(3).fork()))?;
    let got = gradients(&inputs, |x| checkpoint(move |x| attend(x, rng.lock().unwrap().fork()), x))?;
    got.iter().zip(&want).for_each(|(got, want)| assert_within(got, &elements(want), 0.0));
    Ok(())
}

#[test]
fn rows_are_the_first_dimension_at_any_rank_and_any_offset_is_safe() -> Result<()> {
    let device = device();
    let value = Tensor::new([[1f32], [2.0], [6.0]], &device)?;
    let mean = |dims: &[usize], options: AttentionOptions| {
        Tensor::zeros(dims, DType::F32, &device)?.scaled_dot_product_attention(&value, &value, options)
    };
    let lengths = AttentionOptions::new().with_key_lengths(&Tensor::new([2u8, 3], &device)?);
    assert_values(&mean(&[2, 1, 1], lengths.clone())?, [1.5, 3.0]);
    assert_values(&mean(&[2, 2, 1, 1, 1], lengths.clone())?, [1.5, 1.5, 3.0, 3.0]);
    assert_values(&mean(&[1, 1], AttentionOptions::new().with_key_lengths(&Tensor::new(1, &device)?))?, [1.0]);
    let far = AttentionOptions::new().with_causal_offsets(&Tensor::new([i64::MIN, i64::MAX], &device)?);
    assert_values(&mean(&[2, 1, 1], far.clone().with_window(usize::MAX))?, [0.0, 3.0]);
    assert_values(&mean(&[2, 1, 1], far.with_window(2))?, [0.0, 0.0]);
    assert_values(&mean(&[1, 1], AttentionOptions::new().with_causal_offset(usize::MAX))?, [3.0]);

    for (options, cause) in [
        (lengths, "must have shape [3], not [2]"),
        (AttentionOptions::new().with_causal_offsets(&value), "must be integers"),
        (AttentionOptions::new().with_window(0), "at least 1 position"),
        (AttentionOptions::new().with_soft_cap(0.0), "soft cap"),
        (AttentionOptions::new().with_soft_cap(f64::INFINITY), "soft cap"),
        (AttentionOptions::new().with_dropout(1.5, Rng::new(0)), "outside 0..=1"),
    ] {
        let message = mean(&[3, 1, 1, 1], options).unwrap_err().to_string();
        assert!(message.contains(cause), "{message}");
    }
    Ok(())
}

#[test]
fn on_the_cpu_a_row_has_the_same_bits_alone_and_in_a_padded_batch() -> Result<()> {
    let (cpu, mut rng) = (tensor_cpu::device(), Rng::new(0));
    let [q, k, v] = [(); 3].map(|()| rng.normal([2, 3, 300, 24], DType::F32, &cpu).unwrap());
    for (causal, window) in [(false, 1000), (false, 50), (true, 1000), (true, 50)] {
        let options = AttentionOptions::new().with_window(window);
        for len in [1, 3, 65, 200] {
            let (own, lengths) = (|x: &Tensor| x.slice(s![1, .., ..len]), Tensor::new([300, len as i64], &cpu)?);
            let whole = options.clone().with_causal(causal);
            let batched = q.scaled_dot_product_attention(&k, &v, whole.clone().with_key_lengths(&lengths))?;
            assert_eq!(
                elements(&own(&batched)?),
                elements(&own(&q)?.scaled_dot_product_attention(&own(&k)?, &own(&v)?, whole)?)
            );

            let (step, offsets) = (q.narrow(2, 0, 1)?, options.clone().with_causal_offsets(&lengths.sub(1)?));
            let alone = options.clone().with_causal_offset(len - 1);
            let alone = step.get(1)?.scaled_dot_product_attention(&own(&k)?, &own(&v)?, alone)?;
            assert_eq!(elements(&step.scaled_dot_product_attention(&k, &v, offsets)?.get(1)?), elements(&alone));
        }
    }
    Ok(())
}

#[test]
fn on_the_cpu_no_mask_bias_or_dropout_makes_4096_tokens_store_their_scores() -> Result<()> {
    let device = tensor_cpu::Builder::new().build()?;
    let x = Rng::new(0).normal([1, 1, 4096, 16], DType::BF16, &device)?.requires_grad()?;
    let full = Tensor::zeros([4096, 4096], DType::F32, &device)?;
    let learnt = Tensor::zeros([4096], DType::F32, &device)?.requires_grad()?;
    let before = device.counters().live_bytes;
    let options = AttentionOptions::new;
    for options in [options().with_mask(&full), options().with_dropout(0.1, Rng::new(0)), options().with_mask(&learnt)]
    {
        let y = tensor_core::autocast(DType::BF16, || x.scaled_dot_product_attention(&x, &x, options))?;
        assert!(Backward::new(&y.sum(..)?).run()?.get(&x).is_some());
        assert!(device.counters().peak_bytes - before < 8 << 20);
    }
    Ok(())
}

#[test]
fn a_rotary_table_turns_each_row_by_its_own_positions_however_far() -> Result<()> {
    let (device, frequencies, positions) = (device(), [1.0, 0.013], [[0, 7], [-2, 3_000_000i64]]);
    let x = Tensor::new([1f32, 2.0, 3.0, 4.0, 5.0], &device)?.expand([2, 1, 2, 5])?;
    for (interleaved, pairs) in [(false, [(0, 2), (1, 3)]), (true, [(0, 1), (2, 3)])] {
        let turned = |position: &i64, direction: f64| {
            let mut features = [1.0, 2.0, 3.0, 4.0, 5.0];
            for ((a, b), frequency) in pairs.into_iter().zip(frequencies) {
                let ((sin, cos), x, y) =
                    ((direction * *position as f64 * frequency).sin_cos(), features[a], features[b]);
                (features[a], features[b]) = (0.5 * (x * cos - y * sin), 0.5 * (x * sin + y * cos));
            }
            features
        };
        let expected =
            |direction| positions.as_flattened().iter().flat_map(|at| turned(at, direction)).collect::<Vec<_>>();
        let table = RotaryTable::from_frequencies(&frequencies)?.with_factor(0.5).with_interleaved(interleaved);
        let positions = Tensor::new(positions, &device)?;
        assert_within(&x.rotary_at(&table, &positions)?, &expected(1.0), 1e-6);
        let uploads = device.counters().uploads;
        x.rotary_at(&table.clone(), &positions)?;
        assert_eq!(device.counters().uploads, uploads);
        let gradient = gradients(&[&x], |leaves| leaves[0].rotary_at(&table, &positions)?.mul(&x))?;
        assert_within(&gradient[0], &expected(-1.0), 1e-6);
    }
    Ok(())
}

#[test]
fn a_rotary_table_from_options_agrees_with_rotary_and_refuses_what_does_not_fit() -> Result<()> {
    let (device, options) = (device(), RotaryOptions::new().with_base(50.0).with_offset(9).with_interleaved(true));
    let (x, table) = (Rng::new(0).normal([2, 3, 8], DType::F32, &device)?, RotaryTable::new(8, options)?);
    let positions = Tensor::new([0, 1, 2], &device)?;
    assert_within(&x.rotary_at(&table, &positions)?, &elements(&x.rotary(options)?), 1e-6);
    for (result, cause) in [
        (x.rotary_at(&table, &positions.narrow(0, 0, 1)?), "shape [3] or [2, 3]"),
        (x.rotary_at(&table, &positions.cast(DType::F32)?), "must be integers"),
        (x.narrow(-1, 0, 6)?.rotary_at(&table, &positions), "turns 8 features"),
        (x.rotary_at(&table.with_factor(f64::NAN), &positions), "factor"),
    ] {
        assert!(result.unwrap_err().to_string().contains(cause), "{cause}");
    }
    assert!(RotaryTable::new(7, options).is_err() && RotaryTable::from_frequencies(&[f64::NAN]).is_err());
    Ok(())
}

#[test]
fn rotary_gives_the_same_with_and_without_gradients() -> Result<()> {
    let device = device();
    let table = RotaryTable::new(22, RotaryOptions::new().with_offset(1 << 33))?.with_factor(1.5);
    for (dtype, rows, width) in [(DType::F32, 1, 22), (DType::F32, 300, 25), (DType::BF16, 3, 24)] {
        let x = Rng::new(0).normal([2, rows, 3, width], dtype, &device)?.transpose(1, 2)?;
        let own = Rng::new(1).integers(-5..100_000, [rows, 2], DType::I64, &device)?.t()?;
        for positions in [own.get(0)?, own] {
            let tracked = x.requires_grad()?.rotary_at(&table, &positions)?;
            assert!(elements(&x.rotary_at(&table, &positions)?) == elements(&tracked), "{dtype}, {rows} rows");
        }
    }
    Ok(())
}
