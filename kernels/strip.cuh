// The two products that attention is made of, for a warp that owns a strip of 16 rows.
//
// A strip lies in registers as the tensor cores' accumulators do, so that the result of one product is the operand of
// the next. Halves multiply on the tensor cores; f32 keeps the layout and uses plain FMAs.
#pragma once

#include "element.cuh"

// Four neighbouring lanes, a quad, share rows `r` and `r + 8`. Of every eight columns, each lane has two.
template <int COLUMNS> struct Strip {
    f32 at[COLUMNS / 8][4] = {};

    DEVICE static int row(int half) { return threadIdx.x % 32 / 4 + 8 * half; }
    DEVICE static int column(int group, int e) { return 8 * group + 2 * (threadIdx.x % 4) + e; }

    // Calls `f(value, half, column)` on each of this lane's elements.
    template <class F> DEVICE void for_each(F f) {
        UNROLL for (int group = 0; group < COLUMNS / 8; group++) {
            UNROLL for (int e = 0; e < 4; e++) f(at[group][e], e / 2, column(group, e % 2));
        }
    }
};

template <class F> DEVICE f32 across_quad(f32 value, F combine) {
    value = combine(value, __shfl_xor_sync(ALL_LANES, value, 1));
    return combine(value, __shfl_xor_sync(ALL_LANES, value, 2));
}

// The elements between the rows of a tile in shared memory. The spare 16 bytes keep eight rows in different banks.
template <class T, int WIDTH> constexpr int PITCH_OF = WIDTH + PER_ACCESS<T>;

// `own @ other^T`, for the strip's 16 rows and `COUNT` other rows, all of `WIDTH` elements and in shared memory.
template <class T, int WIDTH, int COUNT> DEVICE Strip<COUNT> dot_rows(const T* own, const T* other) {
    constexpr int PITCH = PITCH_OF<T, WIDTH>;
    Strip<COUNT> dots;
    if constexpr (is_half<T>) {
        int lane = threadIdx.x % 32;
        UNROLL for (int k = 0; k < WIDTH; k += 16) {
            u32 a[4], b[4];
            load_matrices<false>(a, own + lane % 16 * PITCH + k + lane / 16 * 8);
            UNROLL for (int group = 0; group < COUNT / 8; group += 2) {
                load_matrices<false>(b, other + (8 * group + lane / 16 * 8 + lane % 8) * PITCH + k + (lane & 8));
                multiply_fragments<same<T, bf16>>(dots.at[group], a, b[0], b[1]);
                multiply_fragments<same<T, bf16>>(dots.at[group + 1], a, b[2], b[3]);
            }
        }
    } else {
        ROLLED for (int k = 0; k < WIDTH; k += 4) {
            auto read = [&](const T* tile, int row) { return read_aligned<Access<T>>(tile + row * PITCH + k); };
            Access<T> a[2] = {read(own, dots.row(0)), read(own, dots.row(1))};
            dots.for_each([&](f32& dot, int half, int column) {
                Access<T> b = read(other, column);
                UNROLL for (int e = 0; e < 4; e++) dot += a[half][e] * b[e];
            });
        }
    }
    return dots;
}

// `sums += weights @ other`, for `COUNT` other rows in shared memory.
template <class T, int WIDTH, int COUNT>
DEVICE void add_weighted_rows(Strip<WIDTH>& sums, const Strip<COUNT>& weights, const T* other) {
    constexpr int PITCH = PITCH_OF<T, WIDTH>;
    if constexpr (is_half<T>) {
        int lane = threadIdx.x % 32;
        UNROLL for (int k = 0; k < COUNT; k += 16) {
            u32 a[4], b[4];
            UNROLL for (int e = 0; e < 4; e++) {
                const f32(&group)[4] = weights.at[k / 8 + e / 2];
                a[e] = round_pair<same<T, bf16>>(group[e % 2 * 2], group[e % 2 * 2 + 1]);
            }
            UNROLL for (int group = 0; group < WIDTH / 8; group += 2) {
                load_matrices<true>(b, other + (k + lane % 16) * PITCH + 8 * group + lane / 16 * 8);
                multiply_fragments<same<T, bf16>>(sums.at[group], a, b[0], b[1]);
                multiply_fragments<same<T, bf16>>(sums.at[group + 1], a, b[2], b[3]);
            }
        }
    } else {
        // Each lane of the quad in turn hands its weights to the others.
        ROLLED for (int holder = 0; holder < 4; holder++) {
            UNROLL for (int held = 0; held < COUNT / 4; held++) {
                const f32(&group)[4] = weights.at[held / 2];
                f32 upper = __shfl_sync(ALL_LANES, group[held % 2], holder, 4);
                f32 lower = __shfl_sync(ALL_LANES, group[held % 2 + 2], holder, 4);
                const T* row = other + (held / 2 * 8 + 2 * holder + held % 2) * PITCH;
                UNROLL for (int target = 0; target < WIDTH / 8; target++) {
                    auto b = read_aligned<Vector<f32, 2>>(row + sums.column(target, 0));
                    UNROLL for (int e = 0; e < 4; e++) sums.at[target][e] += (e < 2 ? upper : lower) * b[e % 2];
                }
            }
        }
    }
}
