//! `KvCache`, against a list of each row's positions.

use tensor_core::DType::F32;
use tensor_core::autograd::Backward;
use tensor_core::{
    AttentionOptions, DType, Device, Result, Rng, RotaryOptions, RotaryTable, Tensor, autocast, no_grad,
};
use tensor_nn::KvCache;

use crate::device;
use crate::expect::{assert_within, elements};

/// A cache, and for each row the `[heads, 1, width]` that it should hold. Queries, keys and values are the same.
#[derive(Clone, Default)]
struct Twin {
    cache: KvCache,
    rows: Vec<Vec<Tensor>>,
}

impl Twin {
    /// The outputs at the tokens of `x`: of the cache, and of each row alone.
    fn attend(&mut self, x: &Tensor, counts: &[usize]) -> Result<[Vec<Tensor>; 2]> {
        let options = AttentionOptions::new().with_window(6);
        let (y, [mut got, mut want]) = (self.cache.attend(x, x, x, Some(counts), options.clone())?, [vec![], vec![]]);
        self.rows.resize(counts.len(), Vec::new());
        for (row, (held, &count)) in self.rows.iter_mut().zip(counts).enumerate().filter(|(_, (_, count))| **count > 0)
        {
            let (new, options) = (x.get(row)?.narrow(1, 0, count)?, options.clone().with_causal_offset(held.len()));
            held.extend(new.split(1, 1)?);
            let all = Tensor::cat(held, 1)?;
            got.push(y.get(row)?.narrow(1, 0, count)?);
            want.push(new.scaled_dot_product_attention(&all, &all, options)?);
        }
        Ok([got, want])
    }
}

fn check_random_calls(device: &Device, seed: u64) -> Result<()> {
    let (mut dice, mut rng) = (Rng::new(seed), Rng::new(seed).with_stream(1));
    let mut below = |limit: usize| dice.next_u64() as usize % limit;
    let (mut twin, mut leaves) = (Twin { cache: KvCache::with_capacity(below(20)), rows: vec![] }, Vec::new());
    let (mut branch, [mut got, mut want]) = (Twin::default(), [vec![], vec![]]);
    for _ in 0..40 {
        let (rows, len) = (twin.rows.len(), below(twin.cache.len() + 2));
        match if rows == 0 { 9 } else { below(12) } {
            0 => {
                twin.cache.truncate(len);
                twin.rows.iter_mut().for_each(|row| row.truncate(len));
            }
            1 => {
                let row = below(rows);
                twin.cache.truncate_row(row, len)?;
                twin.rows[row].truncate(len);
            }
            2 => {
                let kept: Vec<_> = (0..below(4)).map(|_| below(rows)).collect();
                twin.cache.select_rows(&kept)?;
                twin.rows = kept.iter().map(|&row| twin.rows[row].clone()).collect();
            }
            3 if rows < 4 => {
                twin.cache.join([&branch.cache])?;
                twin.rows.extend(branch.rows.clone());
            }
            4 => branch = twin.clone(),
            5 => std::mem::swap(&mut twin, &mut branch),
            6 => {
                let x = rng.normal([rows, 2, 3, 4], F32, device)?.requires_grad()?;
                let failed = KvCache::transaction(std::slice::from_mut(&mut twin.cache), |caches| {
                    caches[0].truncate(len);
                    caches[0].append(&x, &x)?;
                    caches[0].select_rows(&[rows])
                });
                assert!(failed.is_err());
            }
            kind => {
                let (rows, count) = (if rows == 0 { 1 + below(3) } else { rows }, 1 + below(4));
                let counts: Vec<_> = (0..rows).map(|_| if kind % 2 == 0 { count } else { below(count + 1) }).collect();
                let x = rng.normal([rows, 2, count, 4], F32, device)?.requires_grad()?;
                let outputs = if kind == 7 { no_grad(|| twin.attend(&x, &counts))? } else { twin.attend(&x, &counts)? };
                [&mut got, &mut want].into_iter().zip(outputs).for_each(|(all, new)| all.extend(new));
                leaves.push(x);
            }
        }
        assert_eq!(twin.cache.lengths(), twin.rows.iter().map(Vec::len).collect::<Vec<_>>());
    }
    let (got, want) = (Tensor::cat(&got, 1)?, Tensor::cat(&want, 1)?);
    assert_within(&got, &elements(&want), 1e-5);
    let seed = rng.normal_like(&got)?;
    let gradients = |y: &Tensor| Backward::new(y).with_seed(&seed).run();
    let (got, want) = (gradients(&got)?, gradients(&want)?);
    for leaf in &leaves {
        let zeros = leaf.zeros_like()?;
        assert_within(got.get(leaf).unwrap_or(&zeros), &elements(want.get(leaf).unwrap_or(&zeros)), 1e-4);
    }
    Ok(())
}

#[test]
fn after_any_calls_each_row_has_the_outputs_and_gradients_that_it_would_have_alone() -> Result<()> {
    let (device, composing) = (device(), tensor_cpu::Builder::new().without_fused_kernels().build()?);
    let seeds = if device.name() == "cpu" { 0..60 } else { 0..4 };
    seeds.into_iter().try_for_each(|seed| check_random_calls(&device, seed).and(check_random_calls(&composing, seed)))
}

/// The peak bytes and the launches of generating with gradients on, and going back through it all.
fn cost_of(steps: usize, capacity: usize, counts: [usize; 2]) -> Result<[usize; 2]> {
    let (device, mut cache) = (device(), KvCache::with_capacity(capacity));
    let x = Rng::new(0).normal([2, 2, 1, 32], F32, &device)?.requires_grad()?;
    cache.append_padded(&x, &x, &counts)?;
    let mut outputs = Vec::new();
    for _ in 0..steps {
        outputs.push(if counts[0] == counts[1] {
            let (keys, values) = cache.append(&x, &x)?;
            x.causal_attention(&keys, &values)?
        } else {
            cache.attend(&x, &x, &x, None, AttentionOptions::new())?
        });
    }
    // All values are equal, so each output is `x`.
    let gradients = Tensor::cat(&outputs, 2)?.mean(2)?.sum(..)?.backward()?;
    assert_within(gradients.get(&x).unwrap(), &[1.0; 128], if outputs[0].dtype() == F32 { 1e-3 } else { 1e-2 });
    let counters = device.counters();
    Ok([counters.peak_bytes, counters.launches + counters.copies])
}

#[test]
fn with_gradients_on_ten_times_the_steps_cost_ten_times_the_bytes_and_launches() -> Result<()> {
    for (room, counts, dtype) in [(2, [1, 1], F32), (0, [1, 1], F32), (2, [1, 0], F32), (2, [1, 1], DType::BF16)] {
        let cost = |steps: usize| autocast(dtype, || cost_of(steps, room * steps, counts));
        let (few, many) = (cost(12)?, cost(120)?);
        assert!(many[0] < 12 * few[0] && many[1] < 12 * few[1], "{few:?} grew to {many:?}");
    }
    Ok(())
}

#[test]
fn rows_that_do_not_exist_or_fit_are_refused_and_change_nothing() -> Result<()> {
    let (device, mut cache, mut other) = (device(), KvCache::new(), KvCache::new());
    let x = Tensor::ones([2, 3, 4, 5], F32, &device)?;
    cache.append_padded(&x, &x, &[4, 1])?;
    other.append(&x.narrow(1, 0, 2)?, &x.narrow(1, 0, 2)?)?;
    let short = AttentionOptions::new().with_key_lengths(&Tensor::new([1, 1], &device)?);
    let table = RotaryTable::new(4, RotaryOptions::new())?;
    for (result, cause) in [
        (cache.select_rows(&[0, 2]), "row 2 is out of range"),
        (cache.truncate_row(2, 0), "row 2 is out of range"),
        (cache.join([&other]), "only the rows and positions may differ"),
        (cache.append_padded(&x, &x, &[5, 0]).map(drop), "a count of 5"),
        (cache.attend(&x.narrow(2, 0, 1)?, &x, &x, None, AttentionOptions::new()).map(drop), "one query and one key"),
        (cache.attend(&x, &x, &x, None, AttentionOptions::new().with_window(0)).map(drop), "window"),
        (cache.attend(&x, &x, &x, None, AttentionOptions::new().with_causal_offset(2)).map(drop), "the cache sets"),
        (cache.attend(&x, &x, &x, None, short.clone()).map(drop), "the cache sets"),
        (cache.attend_rotated(&x, &x, &x, &table, None, short).map(drop), "the cache sets"),
    ] {
        assert!(result.unwrap_err().to_string().contains(cause), "{cause}");
    }
    assert_eq!(cache.next_positions(2, &device)?.to_vec::<i64>()?, [4, 5, 1, 2]);
    Ok(())
}

#[test]
fn turning_while_appending_is_turning_and_then_appending() -> Result<()> {
    let (device, composing) = (device(), tensor_cpu::Builder::new().without_fused_kernels().build()?);
    let whole = RotaryTable::new(8, RotaryOptions::new())?;
    let partial = RotaryTable::new(6, RotaryOptions::new().with_offset(1 << 40))?.with_factor(1.25);
    for (table, dtype) in [(&whole, F32), (&partial, DType::BF16), (&partial.clone().with_interleaved(true), F32)] {
        let (mut cache, mut plain, mut rng) = (KvCache::new(), KvCache::new(), Rng::new(0));
        for (count, counts) in [(3, None), (1, None), (4, Some([4, 2])), (1, None), (2, None)] {
            let x = rng.normal([2, count, 64], F32, &composing)?.cast(dtype)?;
            let parts = |device: &Device| x.to_device(device)?.split_heads(8)?.split_with_sizes([4, 2, 2], 1);
            let (counts, options) = (counts.as_ref().map(|counts| &counts[..]), AttentionOptions::new);
            let new = parts(&device)?;
            let got = cache.attend_rotated(&new[0], &new[1], &new[2], table, counts, options())?;
            let (new, positions) = (parts(&composing)?, plain.next_positions(count, &composing)?);
            let (queries, keys) = (new[0].rotary_at(table, &positions)?, new[1].rotary_at(table, &positions)?);
            let want = plain.attend(&queries, &keys, &new[2], counts, options())?;
            let tokens = |y: &Tensor| y.narrow(2, 0, counts.map_or(count, |counts| counts[1]));
            assert_within(&tokens(&got)?, &elements(&tokens(&want)?), if dtype == F32 { 1e-5 } else { 2e-2 });
        }
        let x = Tensor::ones([2, 2, 1, 8], dtype, &device)?;
        assert!(cache.attend_rotated(&x, &x, &x, table, None, AttentionOptions::new().with_window(0)).is_err());
        assert_eq!(cache.lengths(), [11, 9]);
    }
    Ok(())
}
