// Counting, and the Philox stream that tensor-core defines.
#include "philox.cuh"
#include "walk.cuh"

struct IotaArguments {
    i64* output;
    i64 count;
};

KERNEL(iota, 256, ARGUMENTS(IotaArguments)) {
    i64 index = thread_index();
    if (index < a.count) a.output[index] = index;
}

struct RandomArguments {
    void* output;
    i64 count;
    u64 seed, stream, first_block;
    u64 normal;
};

// A block of the stream is one 16-byte store.
template <class T> DEVICE void draw(const RandomArguments& a) {
    constexpr int N = PER_ACCESS<T>;
    i64 block = thread_index();
    if (block * N >= a.count) return;
    Access<u32> words = philox(a.first_block + block, a.stream, a.seed);
    Access<T> values;
    UNROLL for (int e = 0; e < N; e++) {
        if constexpr (same<T, f32>) values[e] = f32(words[e] >> 8) * 0x1p-24f;
        else if constexpr (same<T, f64>) values[e] = f64(reinterpret<Access<u64>>(words)[e] >> 11) * 0x1p-53;
        else values[e] = reinterpret<Access<u64>>(words)[e];
    }
    if constexpr (is_float<T>) {
        UNROLL for (int e = 0; e < N && a.normal; e += 2) {
            T radius = sqrt(-2 * log(1 - values[e])), half_turns = 2 * values[e + 1];
            values[e] = radius * cospi(half_turns);
            values[e + 1] = radius * sinpi(half_turns);
        }
    }
    write_some(static_cast<T*>(a.output) + block * N, 0, a.count - block * N, 1, values);
}

#define RANDOM(T) KERNEL(random_##T, 256, ARGUMENTS(RandomArguments)) { draw<T>(a); }
RANDOM(f32) RANDOM(f64) RANDOM(u64)
