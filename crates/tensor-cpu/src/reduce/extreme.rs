//! The position of the first maximum or minimum along the middle of `[outer, length, inner]`.

use tensor_core::backend::ReduceOp;

use super::fold::{Fold, Number};
use super::pass::{Extent, TASK};
use crate::map::{Machine, Plan, TILE, tiles};
use crate::threads::Threads;

pub(super) fn positions<T: Number>(
    threads: &Threads,
    op: ReduceOp,
    plan: &Plan<'_>,
    extent: Extent,
    found: &mut [i64],
) {
    let (Extent { length, inner, .. }, fold) = (extent, Fold::<T>::new(op));
    let beats = |value: T, best: T| {
        !best.is_nan() & (value.is_nan() | if op == ReduceOp::ArgMax { value > best } else { value < best })
    };
    let step = (TASK / length).max(inner.min(TILE));
    threads.for_each_chunk(found, step, |task, mut found| {
        let (mut machine, mut index) = (Machine::new(plan), task * step);
        let mut best = [T::zeroed(); TILE];
        while !found.is_empty() {
            let (start, width) = (index / inner * length * inner + index % inner, inner - index % inner);
            let (here, rest) = found.split_at_mut(width.min(found.len()).min(TILE));
            if inner == 1 {
                for tile in tiles(start..start + length) {
                    let values = machine.evaluate(tile.clone());
                    let extreme = fold.all(values);
                    if tile.start == start || beats(extreme, best[0]) {
                        let within = values.iter().position(|&value| value == extreme || value.is_nan()).unwrap_or(0);
                        (best[0], here[0]) = (extreme, (tile.start - start + within) as i64);
                    }
                }
            } else {
                for row in 0..length {
                    let values = machine.evaluate(start + row * inner..start + row * inner + here.len());
                    for ((best, position), &value) in best.iter_mut().zip(&mut *here).zip(values) {
                        if row == 0 || beats(value, *best) {
                            (*best, *position) = (value, row as i64);
                        }
                    }
                }
            }
            (index, found) = (index + here.len(), rest);
        }
    });
}
