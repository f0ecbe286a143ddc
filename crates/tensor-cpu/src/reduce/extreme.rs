//! The position of the first maximum or minimum along the middle of `[outer, length, inner]`.

use std::hint::select_unpredictable;

use super::fold::{Fold, Number};
use super::pass::{Extent, TASK};
use crate::map::{Machine, MapPlan, TILE, tiles};
use crate::threads::Threads;

/// The rows that each place of a tile must take, to pay for comparing the places afterwards.
const FEWEST_TURNS: usize = 16;

pub(super) fn positions<T: Number>(
    threads: &Threads,
    fold: Fold<T>,
    plan: &MapPlan<'_>,
    extent: Extent,
    found: &mut [i64],
) {
    let Extent { length, inner, .. } = extent;
    let step = (TASK / length).max(1).next_multiple_of(inner.min(TILE));
    threads.for_each_chunk(found, step, |task, mut found| {
        let (mut machine, mut index) = (Machine::new(plan), task * step);
        let (mut best, mut rows) = ([T::zeroed(); TILE], [0; TILE]);
        while !found.is_empty() {
            let start = index / inner * length * inner + index % inner;
            let count = if inner == 1 { (TILE / length).max(1) } else { (inner - index % inner).min(TILE) };
            let (here, rest) = found.split_at_mut(count.min(found.len()));
            if inner > 1 {
                along_columns(fold, &mut machine, start, extent, (&mut best, &mut rows), here);
            } else if length <= TILE / 2 {
                let (values, best) = (machine.evaluate(start..start + here.len() * length), &mut best[..here.len()]);
                fold.along(best, values);
                for ((found, &best), row) in here.iter_mut().zip(&*best).zip(values.chunks_exact(length)) {
                    let earlier = |later, (at, &value): (usize, &T)| {
                        select_unpredictable((value == best) | value.is_nan(), at, later)
                    };
                    *found = row.iter().enumerate().rfold(0, earlier) as i64;
                }
            } else {
                here[0] = along_row(fold, &mut machine, start, length) as i64;
            }
            (index, found) = (index + here.len(), rest);
        }
    });
}

/// Narrow rows go side by side to fill a tile, and each place in that has a best value and a row of its own.
fn along_columns<T: Number>(
    fold: Fold<T>,
    machine: &mut Machine<'_>,
    start: usize,
    Extent { length, inner, .. }: Extent,
    (best, rows): (&mut [T], &mut [i64]),
    found: &mut [i64],
) {
    let abreast = (TILE / inner).min(length / FEWEST_TURNS).max(1);
    let tile = |row: usize| start + row * inner..start + (length.min(row + abreast) - 1) * inner + found.len();
    best[..tile(0).len()].copy_from_slice(machine.evaluate(tile(0)));
    rows[..tile(0).len()].fill(0);
    for row in (abreast..length).step_by(abreast) {
        fold.track(best, rows, machine.evaluate(tile(row)), row as i64);
    }
    for turn in 1..abreast {
        for column in 0..inner {
            let (value, row) = (best[turn * inner + column], rows[turn * inner + column] + turn as i64);
            if fold.beats(value, best[column]) || (!fold.beats(best[column], value) && row < rows[column]) {
                (best[column], rows[column]) = (value, row);
            }
        }
    }
    found.copy_from_slice(&rows[..found.len()]);
}

/// Finds the first tile that holds the extreme, and then searches only that.
fn along_row<T: Number>(fold: Fold<T>, machine: &mut Machine<'_>, start: usize, length: usize) -> usize {
    let tile_at = |first: usize| start + first..start + length.min(first + TILE);
    let (mut best, mut first) = ([fold.all(machine.evaluate(tile_at(0)))], [0]);
    for tile in tiles(0..length).skip(1) {
        fold.track(&mut best, &mut first, &[fold.all(machine.evaluate(tile_at(tile.start)))], tile.start as i64);
    }
    let (values, first) = (machine.evaluate::<T>(tile_at(first[0] as usize)), first[0] as usize);
    first + values.iter().position(|&value| value == best[0] || value.is_nan()).unwrap_or(0)
}
