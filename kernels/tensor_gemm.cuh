// The matrix product of halves on tensor cores, summed in f32. Each operand is dense along one of its dimensions.
#pragma once

#include <mma.h>

#include "gemm.cuh"

namespace wmma = nvcuda::wmma;

constexpr int SIZE = 128, DEPTH = 32, FRAGMENT = 16;
// The eight warps lie two by four over the tile.
constexpr int WARP_ROWS = 64, WARP_COLUMNS = 32;

// Shared memory keeps a panel the way it lies in global memory. Fragments must start on 32 bytes, and a pitch must be a
// multiple of 16; the 16 spare bytes in a row spread a fragment over all banks.
struct alignas(32) TensorTiles {
    u16 panels[2][SIZE * (DEPTH + 8)];
    f32 results[GEMM_THREADS / 32][FRAGMENT * FRAGMENT];
};

template <bool ALONG_K> struct Orientation { using Left = wmma::row_major; using Right = wmma::col_major; };
template <> struct Orientation<false> { using Left = wmma::col_major; using Right = wmma::row_major; };

// A panel's next `DEPTH` columns, on their way from global memory through registers to shared memory.
template <class T, bool ALONG_K> struct TensorStage {
    static constexpr int WIDTH = ALONG_K ? DEPTH : SIZE, PITCH = WIDTH + 8;
    static constexpr int ROWS_AT_ONCE = GEMM_THREADS * 8 / WIDTH, COUNT = SIZE * DEPTH / 8 / GEMM_THREADS;

    const Panel<T>& panel;
    u16* tile;
    int row = threadIdx.x / (WIDTH / 8), column = threadIdx.x % (WIDTH / 8) * 8;
    Words<Access<T>> held[COUNT];

    DEVICE void fetch(i64 first, i64 depth) {
        i64 rows = ALONG_K ? panel.lines : depth - first, columns = ALONG_K ? depth - first : panel.lines;
        UNROLL for (int e = 0; e < COUNT; e++) {
            int own = row + e * ROWS_AT_ONCE;
            i64 offset = ALONG_K ? own * panel.line_stride + first : (first + own) * panel.k_stride;
            Access<T> read = read_some(panel.data + offset + column, 0, own < rows ? columns - column : 0);
            held[e] = reinterpret<Words<Access<T>>>(read);
        }
    }

    DEVICE void publish() const {
        UNROLL for (int e = 0; e < COUNT; e++) write_aligned(tile + (row + e * ROWS_AT_ONCE) * PITCH + column, held[e]);
    }

    template <class Native, class Fragment> DEVICE void load(Fragment& fragment, int line, int k) const {
        const u16* corner = tile + (ALONG_K ? line * PITCH + k : k * PITCH + line);
        wmma::load_matrix_sync(fragment, reinterpret_cast<const Native*>(corner), PITCH);
    }
};

// `Native` is NVIDIA's type for `T`. The output is `T` or f32.
template <class T, class Native, bool LEFT_ALONG_K, bool RIGHT_ALONG_K>
DEVICE void tensor_gemm(const GemmArguments& a) {
    constexpr int F = FRAGMENT, DOWN = WARP_ROWS / F, ACROSS = WARP_COLUMNS / F;
    int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
    int row = warp / (SIZE / WARP_COLUMNS) * WARP_ROWS, column = warp % (SIZE / WARP_COLUMNS) * WARP_COLUMNS;
    OutputTile<T, SIZE> tile(a);
    bool has_outputs = row < tile.left.lines && column < tile.right.lines;
    TensorTiles& tiles = shared<TensorTiles>();
    TensorStage<T, LEFT_ALONG_K> left{tile.left, tiles.panels[0]};
    TensorStage<T, RIGHT_ALONG_K> right{tile.right, tiles.panels[1]};

    wmma::fragment<wmma::accumulator, F, F, F, f32> sums[DOWN * ACROSS];
    UNROLL for (auto& sum : sums) wmma::fill_fragment(sum, 0.0f);
    // Each turn fetches the next columns while it multiplies those in shared memory; the first has only to fetch.
    ROLLED for (i64 first = -DEPTH; first < tile.depth; first += DEPTH) {
        left.fetch(first + DEPTH, tile.depth);
        right.fetch(first + DEPTH, tile.depth);
        UNROLL for (int k = 0; k < DEPTH; k += F) {
            if (first < 0 || !has_outputs) break;
            wmma::fragment<wmma::matrix_a, F, F, F, Native, typename Orientation<LEFT_ALONG_K>::Left> rows;
            wmma::fragment<wmma::matrix_b, F, F, F, Native, typename Orientation<RIGHT_ALONG_K>::Right> columns[ACROSS];
            UNROLL for (int j = 0; j < ACROSS; j++) right.template load<Native>(columns[j], column + j * F, k);
            UNROLL for (int i = 0; i < DOWN; i++) {
                left.template load<Native>(rows, row + i * F, k);
                UNROLL for (int j = 0; j < ACROSS; j++) {
                    wmma::mma_sync(sums[i * ACROSS + j], rows, columns[j], sums[i * ACROSS + j]);
                }
            }
        }
        __syncthreads();
        left.publish();
        right.publish();
        __syncthreads();
    }
    if (!has_outputs) return;

    // Which lane holds which element is unspecified, so each fragment goes through shared memory.
    auto write_narrow = tile.template writer<T, f32>();
    auto write_wide = tile.template writer<f32, f32>();
    ROLLED for (int fragment = 0; fragment < DOWN * ACROSS; fragment++) {
        UNROLL for (int known = 0; known < DOWN * ACROSS; known++) {
            if (known == fragment) wmma::store_matrix_sync(tiles.results[warp], sums[known], F, wmma::mem_row_major);
        }
        __syncwarp();
        ROLLED for (int e = lane; e < F * F; e += 32) {
            int i = row + fragment / ACROSS * F + e / F, j = column + fragment % ACROSS * F + e % F;
            if (a.output.batch.dtype == DType::F32) write_wide(i, j, tiles.results[warp][e]);
            else write_narrow(i, j, tiles.results[warp][e]);
        }
        __syncwarp();
    }
}

// The letters say along which dimension the left and the right operand are dense.
#define TENSOR_GEMM(T, Native, layouts, left, right)                                    \
    KERNEL(gemm_##layouts##_##T, RESIDENT(2, GEMM_THREADS), ARGUMENTS(GemmArguments)) { \
        tensor_gemm<T, Native, left, right>(a);                                         \
    }
#define TENSOR_GEMMS(T, Native)             \
    TENSOR_GEMM(T, Native, kk, true, true)  \
    TENSOR_GEMM(T, Native, kn, true, false) \
    TENSOR_GEMM(T, Native, mk, false, true) \
    TENSOR_GEMM(T, Native, mn, false, false)
