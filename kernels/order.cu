// Sorting, and the positions of extremes. Every dtype is first turned into keys that compare as unsigned integers.
#include "walk.cuh"

constexpr u64 GREATEST_KEY = ~0ull;

// NaN gets the greatest key, and -0 that of 0. A signed integer's key is the integer plus 2^63.
template <class T> DEVICE u64 key_of(T value) {
    if constexpr (is_float<T>) {
        Wide<T> x = convert<Wide<T>>(value);
        if (x != x) return GREATEST_KEY;
        u64 bits;
        if constexpr (same<T, f64>) bits = reinterpret<u64>(x);
        else bits = u64(reinterpret<u32>(x)) << 32;
        return x < 0 ? ~bits : bits | 1ull << 63;
    } else {
        return same<T, u64> ? convert<u64>(value) : convert<u64>(value) ^ 1ull << 63;
    }
}

struct ExtremeArguments {
    Lines lines;
    const void* input;
    // The positions that an earlier launch found for `input`, or null.
    const i64* input_positions;
    // Both `[outer, splits, inner]`. The keys are wanted only if there are several splits.
    i64* positions;
    u64* keys;
    DType dtype;
    u32 least;
};

struct Candidate {
    u64 key;
    i64 position;
};

KERNEL(find_extreme, 256, ARGUMENTS(ExtremeArguments)) {
    Share share = a.lines.share();
    Candidate best{0, a.lines.length};
    auto consider = [&](Candidate other) {
        if (other.key > best.key || (other.key == best.key && other.position < best.position)) best = other;
    };
    with_dtype(a.dtype, [&](auto type) {
        using T = decltype(type);
        for (i64 along = share.begin + share.member; along < share.end; along += share.team) {
            u64 key = key_of(static_cast<const T*>(a.input)[a.lines.element(share, along)]);
            bool is_nan = is_float<T> && key == GREATEST_KEY;
            consider({a.least && !is_nan ? ~key : key, along});
        }
    });

    auto& candidates = shared<Vector<Candidate, 256>>();
    for (int half = share.team / 2; half > 0; half /= 2) {
        if (share.member >= half && share.member < 2 * half) candidates[threadIdx.x] = best;
        __syncthreads();
        if (share.member < half) consider(candidates[threadIdx.x + half * share.pitch]);
    }
    if (!share.active || share.member != 0) return;
    if (a.input_positions) best.position = a.input_positions[a.lines.element(share, best.position)];
    a.positions[a.lines.partial(share)] = best.position;
    if (a.keys) a.keys[a.lines.partial(share)] = best.key;
}

// Rows of `[rows, length]`, each sorted within runs.
struct Runs {
    u64* keys;
    i64* positions;
};

constexpr int SORT_THREADS = 512;

struct SortArguments {
    const void* input;
    Runs output;
    i64 rows, length;
    // A power of two. A block sorts two elements for each thread, which may be several runs.
    i64 run;
    DType dtype;
    u32 descending;
};

struct SortTile {
    u64 keys[2 * SORT_THREADS];
    u16 places[2 * SORT_THREADS];
};

// A bitonic network. Equal keys are ordered by their places, which makes it stable and keeps the padding last.
KERNEL(sort_runs, SORT_THREADS, ARGUMENTS(SortArguments)) {
    SortTile& tile = shared<SortTile>();
    u32 run = u32(a.run);
    // For each of the thread's two slots: its index in the rows, or -1 for padding, and where its run starts.
    i64 index[2], start[2];
    UNROLL for (int e = 0; e < 2; e++) {
        u32 slot = threadIdx.x + e * blockDim.x, place = slot & (run - 1);
        i64 row = i64(blockIdx.x) * (2 * blockDim.x / run) + slot / run;
        start[e] = take_digit(row, (a.length + run - 1) / run) * run;
        index[e] = row < a.rows && start[e] + place < a.length ? row * a.length + start[e] + place : -1;
        tile.keys[slot] = GREATEST_KEY;
        tile.places[slot] = u16(place);
        if (index[e] < 0) continue;
        with_dtype(a.dtype, [&](auto type) {
            u64 key = key_of(static_cast<const decltype(type)*>(a.input)[index[e]]);
            tile.keys[slot] = a.descending ? ~key : key;
        });
    }
    __syncthreads();

    for (u32 size = 2; size <= run; size *= 2) {
        for (u32 gap = size / 2; gap > 0; gap /= 2) {
            u32 low = 2 * threadIdx.x - (threadIdx.x & (gap - 1)), high = low + gap;
            u64 keys[2] = {tile.keys[low], tile.keys[high]};
            u16 places[2] = {tile.places[low], tile.places[high]};
            bool rising = keys[0] < keys[1] || (keys[0] == keys[1] && places[0] < places[1]);
            if (rising != (size == run || (low & size) == 0)) {
                tile.keys[low] = keys[1], tile.places[low] = places[1];
                tile.keys[high] = keys[0], tile.places[high] = places[0];
            }
            __syncthreads();
        }
    }

    UNROLL for (int e = 0; e < 2; e++) {
        if (index[e] < 0) continue;
        u32 slot = threadIdx.x + e * blockDim.x;
        a.output.keys[index[e]] = tile.keys[slot];
        a.output.positions[index[e]] = start[e] + tile.places[slot];
    }
}

struct MergeArguments {
    Runs input, output;
    i64 rows, length, run;
};

// Doubles the runs. Each element finds its place by bisecting the other run of its pair.
KERNEL(merge_runs, 256, ARGUMENTS(MergeArguments)) {
    i64 index = thread_index(), row = index, column = take_digit(row, a.length);
    if (row >= a.rows) return;
    const u64* keys = a.input.keys + row * a.length;
    u64 key = keys[column];
    i64 start = column & -a.run, other = lesser(start ^ a.run, a.length);
    i64 low = other, high = lesser(other + a.run, a.length);
    while (low < high) {
        i64 middle = (low + high) / 2;
        if (keys[middle] < key || (keys[middle] == key && other < start)) low = middle + 1;
        else high = middle;
    }
    i64 place = row * a.length + (start & ~a.run) + (column - start) + (low - other);
    a.output.keys[place] = key;
    a.output.positions[place] = a.input.positions[index];
}
