// How threads find their elements: in strided operands of any shape, and in the lines of `[outer, length, inner]`.
#pragma once

#include "element.cuh"

DEVICE i64 thread_index() { return i64(blockIdx.x) * blockDim.x + threadIdx.x; }

// Leaves the quotient in `index` and returns the remainder. Division in 64 bits is several times dearer than in 32.
DEVICE i64 take_digit(i64& index, i64 size) {
    i64 quotient = (index | size) >> 32 ? i64(u64(index) / u64(size)) : i64(u32(index) / u32(size));
    i64 remainder = index - quotient * size;
    index = quotient;
    return remainder;
}

// The host merges what dimensions it can, and loops over any beyond these.
constexpr int MAX_DIMS = 6;

struct Position {
    i64 along[MAX_DIMS];
    int rank;
};

// A shape, innermost dimension first.
struct Walk {
    i64 sizes[MAX_DIMS];
    i64 count;
    i64 rank;

    DEVICE Position locate(i64 index) const {
        Position position{{}, int(rank)};
        // Stopping at the rank would turn into an indexed store, which moves the position out of registers.
        UNROLL for (int d = 0; d < MAX_DIMS; d++) {
            if (d + 1 < MAX_DIMS && d + 1 < position.rank) position.along[d] = take_digit(index, sizes[d]);
            else position.along[d] = index, index = 0;
        }
        return position;
    }
};

struct Operand {
    char* data;
    // In bytes.
    i64 strides[MAX_DIMS];
    DType dtype;
    // The bytes of an element.
    u32 width;

    DEVICE char* at(const Position& position) const {
        char* address = data;
        UNROLL for (int d = 0; d < MAX_DIMS; d++) {
            if (d >= position.rank) break;
            address += position.along[d] * strides[d];
        }
        return address;
    }
};

// The part of a line that a team of threads works on, and this thread's place in the team.
struct Share {
    i64 outer, inner, split, begin, end;
    int member, team;
    // The distance between the thread numbers of neighbouring members.
    int pitch;
    // False for the threads beyond the last line. Their part is empty, but they must reach every barrier.
    bool active;
};

// Cuts each line along the middle of `[outer, length, inner]` into `splits` chunks, each for a team of `1 << team_bits`
// threads. The low `lane_bits` of a thread's number run along `inner`, so that accesses coalesce.
struct Lines {
    i64 outer, length, inner, chunk, splits;
    u32 lane_bits, team_bits;

    DEVICE Share share() const {
        Share s;
        s.pitch = 1 << lane_bits;
        s.team = 1 << team_bits;
        s.member = threadIdx.x >> lane_bits & (s.team - 1);
        i64 block = blockIdx.x;
        s.inner = take_digit(block, (inner + s.pitch - 1) >> lane_bits) * s.pitch + (threadIdx.x & (s.pitch - 1));
        s.split = take_digit(block, splits);
        s.outer = (block * blockDim.x + threadIdx.x) >> (lane_bits + team_bits);
        s.active = s.inner < inner && s.outer < outer;
        s.begin = s.split * chunk;
        s.end = s.active ? lesser(s.begin + chunk, length) : s.begin;
        return s;
    }

    DEVICE i64 element(const Share& s, i64 along) const { return (s.outer * length + along) * inner + s.inner; }

    // The index in `[outer, splits, inner]`.
    DEVICE i64 partial(const Share& s) const { return (s.outer * splits + s.split) * inner + s.inner; }
};
