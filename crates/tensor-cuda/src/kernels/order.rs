//! Sorting, and the positions of extremes.

use bytemuck::{Pod, Zeroable};
use tensor_core::{DType, Result};

use super::library::Ptx;
use super::lines::Lines;
use super::{Array, THREADS, one_thread_each};
use crate::{Cuda, LaunchConfig};

/// The elements that a block sorts in shared memory, two for each thread.
const SORT_TILE: usize = 1024;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct ExtremeArguments {
    lines: Lines,
    input: u64,
    input_positions: u64,
    positions: u64,
    keys: u64,
    dtype: u32,
    least: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Runs {
    keys: u64,
    positions: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct SortArguments {
    input: u64,
    output: Runs,
    rows: usize,
    length: usize,
    run: usize,
    dtype: u32,
    descending: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct MergeArguments {
    input: Runs,
    output: Runs,
    rows: usize,
    length: usize,
    run: usize,
}

impl Cuda {
    /// The position of the first greatest or `least` value along the middle of a contiguous `[outer, length, inner]`,
    /// looked up in `positions` if they are given.
    pub(super) fn find_extremes(
        &self,
        values: &Array,
        positions: Option<&Array>,
        least: bool,
        output: &Array,
    ) -> Result<()> {
        let shape @ [outer, _, inner] = values.shape();
        let (lines, config) = Lines::new(shape, 16..=256, THREADS);
        let launch = |found: &Array, keys: u64| {
            let arguments = ExtremeArguments {
                lines,
                input: values.address(),
                input_positions: positions.map_or(0, Array::address),
                positions: found.address(),
                keys,
                dtype: values.dtype as u32,
                least: least.into(),
            };
            self.launch(Ptx::Order.kernel("find_extreme"), config, &arguments)
        };
        if lines.splits == 1 {
            return launch(output, 0);
        }
        let partial = [outer, lines.splits, inner];
        let (found, keys) = (self.scratch(DType::I64, &partial)?, self.scratch(DType::U64, &partial)?);
        launch(&found, keys.address())?;
        self.find_extremes(&keys, Some(&found), false, output)
    }

    /// Fills `positions` with the stable order of each row of the contiguous `input`, and returns the sorted keys.
    pub(super) fn sort(&self, input: &Array, descending: bool, positions: &Array) -> Result<Array> {
        let length = input.dims().last().copied().unwrap_or(1);
        let rows = input.numel() / length;
        let run = length.next_power_of_two().clamp(2, SORT_TILE);
        let merges = length.div_ceil(run).next_power_of_two().ilog2();

        // Merges go back and forth between two places. The start is chosen so that they end in the first.
        let keys = self.scratch(DType::U64, input.dims())?;
        let spare = self.scratch(DType::U64, &[if merges == 0 { 0 } else { 2 * input.numel() }])?;
        let places = [
            Runs { keys: keys.address(), positions: positions.address() },
            Runs { keys: spare.address(), positions: spare.address() + (input.numel() * size_of::<u64>()) as u64 },
        ];
        let after = |merges_done: u32| places[(merges - merges_done) as usize % 2];

        let pairs = rows * length.next_multiple_of(run) / 2;
        let config = LaunchConfig::for_threads(pairs, pairs.next_power_of_two().min(SORT_TILE / 2));
        let (dtype, descending) = (input.dtype as u32, descending.into());
        let arguments =
            SortArguments { input: input.address(), output: after(0), rows, length, run, dtype, descending };
        self.launch(Ptx::Order.kernel("sort_runs"), config, &arguments)?;
        for merge in 0..merges {
            let arguments =
                MergeArguments { input: after(merge), output: after(merge + 1), rows, length, run: run << merge };
            self.launch(Ptx::Order.kernel("merge_runs"), one_thread_each(input.numel()), &arguments)?;
        }
        Ok(keys)
    }
}
