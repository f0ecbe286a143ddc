// What the matrix products share: their arguments, a block's tile of the output, and the last step for an element.
#pragma once

#include "walk.cuh"

constexpr int GEMM_THREADS = 256;

struct Matrix {
    Operand batch;
    // In elements.
    i64 row_stride, column_stride;
};

struct GemmArguments {
    Walk batches;
    // The bias is absent if its data is null.
    Matrix left, right, bias, output;
    i64 m, n, k;
    // Block row `y` of the grid sums this much of `k`, and writes `y * split_stride` elements further on.
    i64 chunk, split_stride;
    f64 alpha, beta;
};

// Lines of `k` elements: some rows of the left matrix, or some columns of the right.
template <class T> struct Panel {
    const T* data;
    i64 line_stride, k_stride, lines;
};

template <class T, int SIZE> struct OutputTile {
    const GemmArguments& a;
    Position batch;
    i64 row, column, depth;
    Panel<T> left, right;

    DEVICE explicit OutputTile(const GemmArguments& arguments) : a(arguments) {
        // Blocks sweep bands of eight rows of tiles, so that those running together share their panels in L2.
        constexpr i64 BAND = 8;
        i64 down = (a.m + SIZE - 1) / SIZE, across = (a.n + SIZE - 1) / SIZE;
        i64 index = blockIdx.x, band = take_digit(index, down * across), within = take_digit(band, BAND * across);
        row = (band * BAND + take_digit(within, lesser(BAND, down - band * BAND))) * SIZE;
        column = within * SIZE;
        batch = a.batches.locate(index);

        i64 first = blockIdx.y * a.chunk;
        depth = lesser(a.chunk, a.k - first);
        left = {at<T>(a.left, row, first), a.left.row_stride, a.left.column_stride, a.m - row};
        right = {at<T>(a.right, first, column), a.right.column_stride, a.right.row_stride, a.n - column};
    }

    template <class E> DEVICE E* at(const Matrix& matrix, i64 i, i64 j) const {
        return reinterpret_cast<E*>(matrix.batch.at(batch)) + i * matrix.row_stride + j * matrix.column_stride;
    }

    // A function that finishes and stores element `[i, j]` of the tile, as an `E`.
    template <class E, class C> DEVICE auto writer() const {
        E* output = at<E>(a.output, row, column) + blockIdx.y * a.split_stride;
        const T* bias = a.bias.batch.data ? at<T>(a.bias, row, column) : nullptr;
        int rows = int(lesser<i64>(left.lines, SIZE)), columns = int(lesser<i64>(right.lines, SIZE));
        C alpha = C(a.alpha), beta = C(a.beta);
        return [=, &a = a](int i, int j, C sum) {
            if (i >= rows || j >= columns) return;
            E& target = output[i * a.output.row_stride + j * a.output.column_stride];
            sum *= alpha;
            if (beta != 0) sum += beta * convert<C>(target);
            if (bias) sum += convert<C>(bias[i * a.bias.row_stride + j * a.bias.column_stride]);
            target = convert<E>(sum);
        };
    }
};
