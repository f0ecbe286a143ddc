// A single op on dense floats of one dtype: nothing to interpret, no shared memory, and both loads in flight at once.
#include "scalar.cuh"
#include "walk.cuh"

struct DirectArguments {
    void* output;
    // Null stands for `constant`. An input may be the output itself.
    const void* inputs[2];
    i64 count;
    f64 constant;
    u32 op;
    u32 is_binary;
};

template <class T> DEVICE void direct(const DirectArguments& a) {
    using C = Wide<T>;
    constexpr int N = PER_ACCESS<T>, ACCESSES = PACK<C> / N;
    // A thread's accesses lie a block apart, so that each is dense across the warp.
    auto start = [](int access) { return ((i64(blockIdx.x) * ACCESSES + access) * blockDim.x + threadIdx.x) * N; };
    if (start(0) >= a.count) return;

    Access<T> stored[2][ACCESSES] = {};
    UNROLL for (int input = 0; input < 2; input++) {
        if (!a.inputs[input]) continue;
        UNROLL for (int access = 0; access < ACCESSES; access++) {
            const T* first = static_cast<const T*>(a.inputs[input]) + start(access);
            stored[input][access] = read_some(first, 0, a.count - start(access));
        }
    }
    Pack<C> values[2];
    UNROLL for (int input = 0; input < 2; input++) {
        UNROLL for (int e = 0; e < PACK<C>; e++) {
            values[input][e] = a.inputs[input] ? convert<C>(stored[input][e / N][e % N]) : C(a.constant);
        }
    }
    if (a.is_binary) apply<C>(Binary(a.op), values[0], values[1]);
    else apply<C>(Unary(a.op), values[0]);
    UNROLL for (int access = 0; access < ACCESSES; access++) {
        Access<T> result;
        UNROLL for (int e = 0; e < N; e++) result[e] = convert<T>(values[0][access * N + e]);
        write_some(static_cast<T*>(a.output) + start(access), 0, a.count - start(access), 1, result);
    }
}

#define DIRECT(T) KERNEL(direct_##T, 256, ARGUMENTS(DirectArguments)) { direct<T>(a); }
FOR_EACH_FLOAT(DIRECT)
