// The host twin of kernels/platform/platform.cuh, and of the CUDA built-ins that the kernels use.
#pragma once

#include <math.h>
#include <string.h>

#include <type_traits>
#include <utility>

#include "emulator.h"

#define DEVICE inline
#define OUTLINED inline
#define UNROLL
#define ROLLED
#define PARTLY_UNROLLED

#define RESIDENT(blocks, max_threads) max_threads
#define ARGUMENTS(Type) const Type& a
#define KERNEL(name, max_threads, ...)                                                                      \
    static void name##_kernel(__VA_ARGS__);                                                                 \
    static bool name##_is_registered = emulator::declare<name##_kernel>(#name, max_threads, name##_kernel); \
    static void name##_kernel(__VA_ARGS__)

namespace emulator {

template <class... P, size_t... I> void call(void (*kernel)(P...), void* const* parameters, std::index_sequence<I...>) {
    kernel(*static_cast<std::decay_t<P>*>(parameters[I])...);
}

template <auto KERNEL, class... P> bool declare(const char* name, unsigned max_threads, void (*)(P...)) {
    static const size_t sizes[] = {sizeof(P)..., 0};
    auto run = [](void* const* parameters) { call(KERNEL, parameters, std::index_sequence_for<P...>{}); };
    return register_kernel({name, max_threads, sizes, run});
}

// Every lane's `value`, once all have arrived.
template <class T> struct Gathered {
    static_assert(sizeof(T) <= sizeof(Board) / 32);
    Board& board = next_board();

    explicit Gathered(const T& value) {
        memcpy(board[lane()], &value, sizeof(T));
        sync_warp();
    }

    const T& operator[](int from) const { return *reinterpret_cast<const T*>(board[from]); }
};

inline float bf16_to_float(unsigned short bits) {
    unsigned wide = unsigned(bits) << 16;
    float value;
    memcpy(&value, &wide, 4);
    return value;
}

}  // namespace emulator

template <class T> T& shared() {
    static_assert(sizeof(T) <= 48 << 10);
    static emulator::SharedRegion region{sizeof(T)};
    return *reinterpret_cast<T*>(region.get());
}

using emulator::dynamic_shared;

inline void __syncthreads() { emulator::sync_block(); }
inline void __syncwarp() { emulator::sync_warp(); }
inline void __nanosleep(unsigned) { emulator::yield(); }
inline void __threadfence() {}
inline void __threadfence_system() {}

inline unsigned atomicCAS(unsigned* address, unsigned expected, unsigned value) {
    return *address == expected ? std::exchange(*address, value) : *address;
}

inline unsigned atomicAdd(unsigned* address, unsigned value) { return std::exchange(*address, *address + value); }

template <class T> T __shfl_sync(unsigned mask, T value, int source, int width = 32) {
    if (mask != ~0u) emulator::fail("only shuffles of the whole warp are emulated");
    return emulator::Gathered<T>(value)[emulator::lane() / width * width + source % width];
}

template <class T> T __shfl_xor_sync(unsigned mask, T value, int bits) {
    return __shfl_sync(mask, value, emulator::lane() ^ bits);
}

template <class T> T sinpi(T x) { return T(sinl(M_PIl * x)); }
template <class T> T cospi(T x) { return T(cosl(M_PIl * x)); }
inline float fast_exp(float x) { return exp2f(x * float(M_LOG2E)); }

inline float f16_bits_to_float(unsigned short bits) { return emulator::f16_to_float(bits); }

inline unsigned short float_to_f16_bits(float value) {
    _Float16 half = _Float16(value);
    unsigned short bits;
    memcpy(&bits, &half, 2);
    return bits;
}

template <bool BF16> unsigned round_pair(float low, float high) {
    auto round = [](float value) -> unsigned {
        if (!BF16) return float_to_f16_bits(value);
        unsigned bits;
        memcpy(&bits, &value, 4);
        return value != value ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    };
    return round(low) | round(high) << 16;
}

template <bool TRANSPOSE> void load_matrices(unsigned (&m)[4], const void* row) {
    if (reinterpret_cast<size_t>(row) % 16 != 0) emulator::fail("ldmatrix needs rows that are aligned to 16 bytes");
    struct Row { unsigned short at[8]; };
    emulator::Gathered<Row> rows(*static_cast<const Row*>(row));
    int group = emulator::lane() / 4, pair = emulator::lane() % 4 * 2;
    for (int i = 0; i < 4; i++) {
        auto element = [&](int e) -> unsigned {
            return TRANSPOSE ? rows[8 * i + pair + e].at[group] : rows[8 * i + group].at[pair + e];
        };
        m[i] = element(0) | element(1) << 16;
    }
}

// Follows "Matrix Fragments for mma.m16n8k16 with floating point type" in the PTX manual, from matrix to fragment.
template <bool BF16>
__attribute__((noinline, no_sanitize("alignment")))
void multiply_fragments(float (&c)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
    auto half = [](unsigned pair, int i) {
        return (BF16 ? emulator::bf16_to_float : emulator::f16_to_float)(pair >> i % 2 * 16);
    };
    struct Fragments { float a[8], b[4]; } own;
    for (int i = 0; i < 8; i++) own.a[i] = half(a[i / 2], i);
    for (int i = 0; i < 4; i++) own.b[i] = half(i < 2 ? b0 : b1, i);
    emulator::Gathered<Fragments> lanes(own);
    int group = emulator::lane() / 4, pair = emulator::lane() % 4 * 2;
#pragma GCC unroll 16
    for (int k = 0; k < 16; k++) {
#pragma GCC unroll 4
        for (int i = 0; i < 4; i++) {
            // Element `i` is in row `group + i / 2 * 8` and column `pair + i % 2`.
            float left = lanes[group * 4 + k % 8 / 2].a[k / 8 * 4 + i / 2 * 2 + k % 2];
            c[i] += left * lanes[(pair + i % 2) * 4 + k % 8 / 2].b[k / 8 * 2 + k % 2];
        }
    }
}
