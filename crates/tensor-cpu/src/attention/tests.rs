//! Both passes against the definition of attention, in `f64`.

use tensor_core::DType::{self, *};
use tensor_core::backend::{Attention, AttentionDropout, AttentionGradients, Band, Draw, Layout};

use crate::Cpu;
use crate::fixture::{Dice, Operand, backends};

#[derive(Clone, Copy, Debug)]
struct Case {
    dtype: DType,
    batch: usize,
    key_heads: usize,
    group: usize,
    queries: usize,
    keys: usize,
    widths: [usize; 2],
    band: Band,
    /// For each row of the batch.
    shifts: Option<[i64; 2]>,
    key_lengths: Option<[i64; 2]>,
    mask: Option<DType>,
    soft_cap: Option<f64>,
    dropout: Option<AttentionDropout>,
}

const SCALE: f64 = 0.7;

impl Case {
    fn has_key(&self, batch: usize, key: usize) -> bool {
        self.key_lengths.is_none_or(|lengths| (key as i64) < lengths[batch])
    }

    /// What the weight at this row-major position is multiplied by.
    fn kept(&self, position: usize) -> f64 {
        self.dropout.map_or(1.0, |AttentionDropout { p, draw }| {
            let fraction = f64::from(draw.block(position as u64 / 4)[position % 4] >> 8) / f64::from(1 << 24);
            if fraction >= p { 1.0 / (1.0 - p) } else { 0.0 }
        })
    }

    /// The output, and the gradients of the query, the key and the value.
    fn expected(&self, [q, k, v, g]: [Vec<f64>; 4], addends: &[f64]) -> [Vec<f64>; 4] {
        let [mut output, mut dq, mut dk, mut dv] = [&g, &q, &k, &v].map(|like| vec![0.0; like.len()]);
        let ([w, vw], dot) = (self.widths, |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>());
        let add = |sums: &mut [f64], factor: f64, terms: &[f64]| {
            sums.iter_mut().zip(terms).for_each(|(sum, term)| *sum += factor * term)
        };
        for (row, (q, g)) in q.chunks(w).zip(g.chunks(vw)).enumerate() {
            let first = row / self.queries / self.group * self.keys;
            let batch = first / self.keys / self.key_heads;
            let position = (row % self.queries) as i64 + self.shifts.map_or(0, |shifts| shifts[batch]);
            let is_near = |key: usize| (self.band.lowest..=self.band.highest).contains(&(key as i64 - position));
            let seen: Vec<_> = (0..self.keys).filter(|&key| is_near(key) && self.has_key(batch, key)).collect();
            // With its derivative.
            let capped = |key: usize| {
                let product = SCALE * dot(q, &k[(first + key) * w..]);
                self.soft_cap
                    .map_or((product, 1.0), |cap| (cap * (product / cap).tanh(), (product / cap).cosh().powi(-2)))
            };
            let power = |&key: &usize| (capped(key).0 + addends.get(row * self.keys + key).unwrap_or(&0.0)).exp();
            let powers: Vec<_> = seen.iter().map(power).collect();
            let total = powers.iter().sum::<f64>().max(f64::MIN_POSITIVE);
            let output = &mut output[row * vw..][..vw];
            let terms =
                || seen.iter().zip(&powers).map(|(&key, power)| (key, power / total, self.kept(row * self.keys + key)));
            terms().for_each(|(key, weight, kept)| add(output, weight * kept, &v[(first + key) * vw..]));
            let mean_slope = dot(output, g);
            for (key, weight, kept) in terms() {
                let (cap_slope, key) = (capped(key).1, first + key);
                let slope = SCALE * cap_slope * weight * (kept * dot(g, &v[key * vw..]) - mean_slope);
                add(&mut dq[row * w..][..w], slope, &k[key * w..]);
                add(&mut dk[key * w..], slope, q);
                add(&mut dv[key * vw..], weight * kept, g);
            }
        }
        [output, dq, dk, dv]
    }

    /// A mask that may repeat along any dimension, and what it adds to each score.
    fn mask(&self, cpu: &Cpu, dims: [usize; 4], dice: &mut Dice) -> (Option<Operand>, Vec<f64>) {
        let Some(dtype) = self.mask else { return (None, Vec::new()) };
        let stored = dims.map(|size| dice.pick(&[size, size, 1]));
        let choices = if dtype == Bool { [0.0, 1.0, 1.0] } else { [f64::NEG_INFINITY, -1.5, 0.25] };
        // A sliding window hides whole blocks.
        let window = dice.pick(&[usize::MAX, 20]);
        let is_near = |at: usize| (at / stored[3] % stored[2]).abs_diff(at % stored[3]) < window;
        let value = |at| if is_near(at) { dice.pick(&choices) } else { choices[0] };
        let values: Vec<_> = (0..stored.iter().product()).map(value).collect();
        let mut mask = Operand::new(cpu, dtype, dice.layout(&stored, false), &values);
        mask.layout = mask.layout.broadcast_to(&dims).unwrap();
        let addends = mask.values().into_iter().map(|value| if dtype == Bool { value.ln() } else { value }).collect();
        (Some(mask), addends)
    }

    fn check(&self, backends: &[[Cpu; 2]], dice: &mut Dice) {
        let &Case { dtype, batch, key_heads, queries, keys, widths: [width, value_width], .. } = self;
        let (cpu, heads) = (&backends[0][0], key_heads * self.group);
        let dims = [
            [heads, queries, width],
            [key_heads, keys, width],
            [key_heads, keys, value_width],
            [heads, queries, value_width],
        ]
        .map(|[heads, rows, columns]| [batch, heads, rows, columns]);
        let mut inputs = dims.map(|dims| Operand::random(cpu, dtype, dice.layout(&dims, true), dice));
        for operand in &mut inputs[1..3] {
            let (mut values, width) = (operand.values(), operand.layout.dims()[3]);
            for (row, values) in values.chunks_mut(width).enumerate() {
                if !self.has_key(row / keys / key_heads, row % keys) {
                    values.fill(f64::NAN);
                }
            }
            *operand = Operand::new(cpu, dtype, operand.layout.clone(), &values);
        }
        let [shifts, key_lengths] = [self.shifts, self.key_lengths].map(|numbers| {
            Some(Operand::new(cpu, I64, Layout::new(&[batch], &[2], 1), &numbers?.map(|number| number as f64)))
        });
        let (mask, addends) = self.mask(cpu, [batch, heads, queries, keys], dice);
        let expected = self.expected(inputs.each_ref().map(Operand::values), &addends);

        let [query, key, value, grad] = inputs.each_ref().map(Operand::view);
        let [mask, shifts, key_lengths] = [&mask, &shifts, &key_lengths].map(|given| given.as_ref().map(Operand::view));
        let &Case { band, soft_cap, dropout, .. } = self;
        let attention =
            Attention { query, key, value, mask, band, shifts, key_lengths, scale: SCALE, soft_cap, dropout };
        let layouts = [3, 3, 0, 1, 2].map(|like| dice.layout(&dims[like], true));
        for pair in backends {
            let [alone, together] = pair.each_ref().map(|cpu| {
                let mut results = layouts.clone().map(|layout| Operand::new(cpu, dtype, layout, &[]));
                let [inferred, output, query, key, value] = &mut results;
                let wide = if dtype == F64 { F64 } else { F32 };
                let mut statistics = Operand::new(cpu, wide, Layout::contiguous(&[batch, heads, queries, 2]), &[]);
                super::forward(cpu, attention, inferred.view_mut(), None).unwrap();
                super::forward(cpu, attention, output.view_mut(), Some(statistics.view_mut())).unwrap();
                let gradients =
                    AttentionGradients { query: query.view_mut(), key: key.view_mut(), value: value.view_mut() };
                super::backward(cpu, attention, output.view(), statistics.view(), grad, gradients).unwrap();
                results
            });
            for (index, like) in [0, 0, 1, 2, 3].into_iter().enumerate() {
                let case = format!("{:?}, result {index} of {self:?}", pair[0].isa);
                alone[index].assert_close(&expected[like], &case);
                assert!(alone[index].bytes() == together[index].bytes(), "{case}: the thread count changes the result");
            }
        }
    }
}

fn check_random_cases(count: usize, most_queries: usize, most_keys: usize) {
    let (backends, dice) = (backends(), &mut Dice(0));
    for _ in 0..count {
        let (dtype, offset) = (dice.pick(&[F32, F32, F32, F64, F16, BF16]), dice.below(most_keys) as i64);
        let reaches = [Band::FAR, Band::FAR, dice.below(5) as i64, dice.below(most_keys) as i64];
        let reach = dice.pick(&reaches);
        let (around, past) = (Band { lowest: -reach, highest: reach }, Band { lowest: -reach, highest: 0 });
        let [shifts, lengths] = [(); 2].map(|()| [(); 2].map(|()| dice.below(most_keys) as i64 - most_keys as i64 / 8));
        let draw = Draw { seed: 5 << 32 | 1, stream: 2, first_block: u64::from(u32::MAX) - 40 };
        let case = Case {
            dtype,
            batch: 1 + dice.below(2),
            key_heads: dice.pick(&[1, 1, 2, 4]),
            group: dice.pick(&[1, 1, 2, 3, 5]),
            queries: 1 + dice.below(most_queries),
            keys: 1 + dice.below(most_keys),
            widths: [(); 2].map(|()| dice.pick(&[1, 3, 8, 19, 40])),
            band: dice.pick(&[around, past, past.shifted(offset)]),
            shifts: dice.pick(&[None, None, Some(shifts)]),
            key_lengths: dice.pick(&[None, Some(lengths)]),
            mask: dice.pick(&[None, None, None, Some(Bool), Some(dtype), Some(if dtype == F64 { F64 } else { F32 })]),
            soft_cap: dice.pick(&[None, None, Some(0.8)]),
            dropout: dice.pick(&[None, None, Some(AttentionDropout { p: 0.25, draw })]),
        };
        case.check(&backends, dice);
    }
}

#[test]
fn a_few_queries_are_right_with_any_mask_and_layout() {
    check_random_cases(400, 9, 40);
}

#[test]
fn a_few_queries_are_right_over_many_spans_of_keys() {
    check_random_cases(30, 2, 2000);
}

#[test]
fn several_blocks_are_right_with_any_mask_and_layout() {
    check_random_cases(100, 200, 260);
}

#[test]
fn huge_scores_do_not_overflow_and_nan_is_not_lost() {
    for ([cpu, _], queries) in backends().iter().flat_map(|pair| [(pair, 2), (pair, 7)]) {
        let column = |values: &[f64]| Operand::new(cpu, F32, Layout::contiguous(&[1, 1, values.len(), 1]), values);
        let numbers: Vec<_> = (0..200).map(f64::from).collect();
        let (mut values, mut expected) = (vec![1e4; queries], vec![199.0; queries]);
        (values[1], expected[1]) = (f64::NAN, f64::NAN);
        let (query, key, mut output) = (column(&values), column(&numbers), column(&vec![0.0; queries]));
        let attention = Attention {
            query: query.view(),
            key: key.view(),
            value: key.view(),
            mask: None,
            band: Band::ALL,
            shifts: None,
            key_lengths: None,
            scale: 1.0,
            soft_cap: None,
            dropout: None,
        };
        super::forward(cpu, attention, output.view_mut(), None).unwrap();
        output.assert_close(&expected, cpu.isa.name());
    }
}
