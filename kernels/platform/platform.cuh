// What only a GPU can do: declaring kernels, shared memory, and inline PTX. The emulator has a header of this name too.
#pragma once

#define DEVICE __device__ __forceinline__
#define OUTLINED __device__ __noinline__
#define UNROLL _Pragma("unroll")
#define ROLLED _Pragma("unroll 1")
#define PARTLY_UNROLLED _Pragma("unroll 4")

#define KERNEL(name, max_threads, ...) extern "C" __global__ void __launch_bounds__(max_threads) name(__VA_ARGS__)
// In place of `max_threads`: also keeps the registers few enough for this many blocks on a multiprocessor.
#define RESIDENT(blocks, max_threads) max_threads, blocks
// A grid constant can be indexed and passed by reference where it lies, without a copy for each thread.
#define ARGUMENTS(Type) const __grid_constant__ Type a

// The block's one variable of this type.
template <class T> DEVICE T& shared() {
    __shared__ T variable;
    return variable;
}

// The bytes that the launch asked for.
DEVICE char* dynamic_shared() {
    extern __shared__ __align__(16) char dynamic_bytes[];
    return dynamic_bytes;
}

DEVICE float fast_exp(float x) { return __expf(x); }

DEVICE float f16_bits_to_float(unsigned short bits) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
}

DEVICE unsigned short float_to_f16_bits(float value) {
    unsigned short bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
}

// The rest needs sm_80. They are templates, so a module for sm_75 compiles as long as it does not use them.

// Two halves in a register, `low` in its low bits. The instruction takes the high one first.
template <bool BF16> DEVICE unsigned round_pair(float low, float high) {
    unsigned pair;
    if constexpr (BF16) asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    else asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}

// Four 8 x 8 matrices of halves from shared memory. Lane `8 * i + r` names row `r` of matrix `i`, and lane `4 * r + c`
// receives columns `2 * c` and `2 * c + 1` of row `r` of each matrix, or of its transpose.
template <bool TRANSPOSE> DEVICE void load_matrices(unsigned (&m)[4], const void* row) {
    unsigned address = static_cast<unsigned>(__cvta_generic_to_shared(row));
#define LDMATRIX(modifier)                                                                      \
    asm volatile("ldmatrix.sync.aligned.m8n8.x4" modifier ".shared.b16 {%0, %1, %2, %3}, [%4];" \
                 : "=r"(m[0]), "=r"(m[1]), "=r"(m[2]), "=r"(m[3])                               \
                 : "r"(address)                                                                 \
                 : "memory")
    if constexpr (TRANSPOSE) LDMATRIX(".trans");
    else LDMATRIX("");
#undef LDMATRIX
}

// `c += a @ b` for a 16 x 16 `a` and a 16 x 8 `b`, in the fragment layouts that the PTX manual gives for m16n8k16.
template <bool BF16> DEVICE void multiply_fragments(float (&c)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
#define MMA(type)                                                                  \
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32." type "." type ".f32 "    \
                 "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
                 : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])                  \
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
    if constexpr (BF16) MMA("bf16");
    else MMA("f16");
#undef MMA
}
