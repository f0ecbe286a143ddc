// The host twin of `wmma`, for 16 x 16 x 16 products of halves. It checks what NVIDIA requires of the arguments.
//
// Which lane holds which element is unspecified, so here a lane holds half a row of the accumulator, and all of the
// operands that this needs.
#pragma once

#include "platform.cuh"

struct __half {
    unsigned short bits;
    float widen() const { return emulator::f16_to_float(bits); }
};

struct __nv_bfloat16 {
    unsigned short bits;
    float widen() const { return emulator::bf16_to_float(bits); }
};

namespace nvcuda::wmma {

struct matrix_a;
struct matrix_b;
struct accumulator;
struct row_major;
struct col_major;
enum layout_t { mem_row_major, mem_col_major };

template <class Use, int M, int N, int K, class T, class Layout = void> struct fragment {
    static_assert(M == 16 && N == 16 && K == 16);
    float at[std::is_same_v<Use, matrix_a> ? 1 : 8][std::is_same_v<Use, accumulator> ? 1 : 16];
};

using Sums = fragment<accumulator, 16, 16, 16, float>;

inline int own_row() { return emulator::lane() / 2; }
inline int own_column(int e) { return emulator::lane() % 2 * 8 + e; }

template <class T> void check(const T* corner, unsigned pitch) {
    if (reinterpret_cast<size_t>(corner) % 32 != 0) emulator::fail("wmma needs a pointer aligned to 32 bytes");
    if (pitch * sizeof(T) % 16 != 0) emulator::fail("wmma needs a pitch that is a multiple of 16 bytes");
    if (emulator::Gathered<const T*>(corner)[0] != corner) emulator::fail("wmma needs one pointer for the whole warp");
}

inline void fill_fragment(Sums& sums, float value) {
    for (auto& sum : sums.at) sum[0] = value;
}

template <class Use, class T, class Layout>
void load_matrix_sync(fragment<Use, 16, 16, 16, T, Layout>& operand, const T* corner, unsigned pitch) {
    check(corner, pitch);
    auto element = [&](int row, int column) {
        return corner[std::is_same_v<Layout, row_major> ? row * pitch + column : column * pitch + row].widen();
    };
    int row = own_row(), column = own_column(0);
    for (int k = 0; k < 16; k++) {
        if constexpr (std::is_same_v<Use, matrix_a>) operand.at[0][k] = element(row, k);
        else for (int e = 0; e < 8; e++) operand.at[e][k] = element(k, column + e);
    }
}

template <class T, class A, class B>
void mma_sync(Sums& d, const fragment<matrix_a, 16, 16, 16, T, A>& a, const fragment<matrix_b, 16, 16, 16, T, B>& b,
              const Sums& c) {
    for (int e = 0; e < 8; e++) {
        float sum = c.at[e][0];
        for (int k = 0; k < 16; k++) sum += a.at[0][k] * b.at[e][k];
        d.at[e][0] = sum;
    }
}

inline void store_matrix_sync(float* corner, const Sums& sums, unsigned pitch, layout_t layout) {
    check(corner, pitch);
    for (int e = 0; e < 8; e++) {
        int row = own_row(), column = own_column(e);
        corner[layout == mem_row_major ? row * pitch + column : column * pitch + row] = sums.at[e][0];
    }
}

}  // namespace nvcuda::wmma
