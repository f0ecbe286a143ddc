// Runs an elementwise program over a pack of elements per thread, which is why fusion needs no run-time compiler.
//
// It is an accumulator machine. The latest result stays in registers; results that are needed later wait in slots of
// shared memory, because registers cannot be indexed. Every branch on an opcode is uniform across the grid.
#pragma once

#include "fault.cuh"
#include "scalar.cuh"
#include "walk.cuh"

enum class Action : u8 { Load, Store, Fetch, Unary, Binary, BinaryReversed, Select, Round };

// A source is a slot, or with this bit the number of the word that holds a constant.
constexpr u32 CONSTANT = 0x8000;
constexpr u32 NO_SLOT = 0xffff;

struct alignas(8) Step {
    Action action;
    // The operand, opcode or dtype.
    u8 detail;
    // The slot that the result is also kept in.
    u16 keep;
    u16 sources[2];
};

constexpr int MAX_OPERANDS = 16;
constexpr u32 INLINE_WORDS = 96;

// A thread's elements: `count` of them along a row, `spread` apart, from `position` on.
struct Span {
    Position position;
    int count, spread;
};

template <class C> DEVICE Pack<C> load_pack(const Operand& operand, const Span& span) {
    const char* address = operand.at(span.position);
    i64 stride = operand.strides[0] * span.spread;
    Pack<C> pack;
    with_dtype<C>(operand.dtype, [&](auto type) {
        using T = decltype(type);
        using Stored = Vector<T, PACK<C>>;
        if (stride == sizeof(T) && span.count == PACK<C> && is_aligned_for<Stored>(address)) {
            Stored stored = read_aligned<Stored>(address);
            UNROLL for (int e = 0; e < PACK<C>; e++) pack[e] = convert<C>(stored[e]);
        } else if (stride == 0) {
            pack = splat(convert<C>(*reinterpret_cast<const T*>(address)));
        } else {
            // A short pack repeats its last element, so that no load waits on a branch and no divisor is made up.
            UNROLL for (int e = 0; e < PACK<C>; e++) {
                pack[e] = convert<C>(*reinterpret_cast<const T*>(address + lesser(e, span.count - 1) * stride));
            }
        }
    });
    return pack;
}

template <class C>
DEVICE void store_pack(const Operand& operand, char* address, const Span& span, const Pack<C>& pack) {
    i64 stride = operand.strides[0] * span.spread;
    with_dtype(operand.dtype, [&](auto type) {
        using T = decltype(type);
        Vector<T, PACK<C>> stored;
        UNROLL for (int e = 0; e < PACK<C>; e++) stored[e] = convert<T>(pack[e]);
        if (stride == sizeof(T) && span.count == PACK<C> && is_aligned_for<decltype(stored)>(address)) {
            return write_aligned(address, stored);
        }
        UNROLL for (int e = 0; e < PACK<C>; e++) {
            if (e < span.count) *reinterpret_cast<T*>(address + e * stride) = stored[e];
        }
    });
}

// A pack lies in two halves, each beside those of the other threads, so that no two lanes share a bank.
template <class C> DEVICE Access<C>& half_of_slot(u32 slot, int half, u32 thread) {
    return reinterpret_cast<Access<C>*>(dynamic_shared())[(2 * slot + half) * blockDim.x + thread];
}

template <class C> DEVICE Pack<C> read_slot(u32 slot, u32 thread) {
    Vector<Access<C>, 2> halves{{half_of_slot<C>(slot, 0, thread), half_of_slot<C>(slot, 1, thread)}};
    return reinterpret<Pack<C>>(halves);
}

template <class C> DEVICE void write_slot(u32 slot, const Pack<C>& pack) {
    auto halves = reinterpret<Vector<Access<C>, 2>>(pack);
    UNROLL for (int half = 0; half < 2; half++) half_of_slot<C>(slot, half, threadIdx.x) = halves[half];
}

struct Interpreter {
    // Its innermost dimension counts the packs of a row.
    Walk walk;
    i64 row_length;
    // 0 where the operands allow vector accesses. Otherwise `1 << spread_bits` threads take turns, and still coalesce.
    u32 spread_bits;
    u32 steps;
    Operand operands[MAX_OPERANDS];
    // The steps, then the constants. Only an unusually long program spills into global memory.
    u64 words[INLINE_WORDS];
    const u64* spilled_words;
    FaultFlag fault;

    DEVICE u64 word(u32 index) const { return index < INLINE_WORDS ? words[index] : spilled_words[index]; }

    template <class C> DEVICE Span span(i64 pack) const {
        Span span{walk.locate(pack), 0, 1 << spread_bits};
        i64& column = span.position.along[0];
        i64 turn = column & (span.spread - 1);
        column = (column - turn) * PACK<C> + turn;
        span.count = int(lesser<i64>(PACK<C>, (row_length - column + span.spread - 1) >> spread_bits));
        return span;
    }

    template <class C> DEVICE Pack<C> fetch(u32 source) const {
        if (source < CONSTANT) return read_slot<C>(source, threadIdx.x);
        u64 bits = word(source - CONSTANT);
        if constexpr (sizeof(C) == 4) return splat(reinterpret<C>(u32(bits)));
        else return splat(reinterpret<C>(bits));
    }

    template <class C> DEVICE void binary(Binary op, bool reversed, Pack<C>& value, Pack<C> other) const {
        if (reversed) {
            Pack<C> first = other;
            other = value;
            value = first;
        }
        if constexpr (!is_float<C>) {
            bool zero = false;
            UNROLL for (int e = 0; e < PACK<C>; e++) zero |= other[e] == 0;
            if (zero && op >= Binary::FloorDiv && op <= Binary::Fmod) fault.raise(FaultKind::ZeroDivisor);
        }
        apply<C>(op, value, other);
    }

    // Returns the last result.
    template <class C, bool STORES> DEVICE Pack<C> run(const Span& span) const {
        Pack<C> value{};
        ROLLED for (u32 index = 0; index < steps; index++) {
            Step step = reinterpret<Step>(word(index));
            switch (step.action) {
                case Action::Load: value = load_pack<C>(operands[step.detail], span); break;
                case Action::Store:
                    if constexpr (STORES) {
                        const Operand& output = operands[step.detail];
                        store_pack<C>(output, output.at(span.position), span, value);
                    }
                    break;
                case Action::Fetch: value = fetch<C>(step.sources[0]); break;
                case Action::Unary: apply<C>(Unary(step.detail), value); break;
                case Action::Round: round_to<C>(DType(step.detail), value); break;
                case Action::Select: {
                    Pack<C> chosen = fetch<C>(step.sources[0]), otherwise = fetch<C>(step.sources[1]);
                    UNROLL for (int e = 0; e < PACK<C>; e++) value[e] = value[e] != 0 ? chosen[e] : otherwise[e];
                    break;
                }
                default:
                    binary<C>(Binary(step.detail), step.action != Action::Binary, value, fetch<C>(step.sources[0]));
            }
            if (step.keep != NO_SLOT) write_slot<C>(step.keep, value);
        }
        return value;
    }
};

template <class C> DEVICE void map(const Interpreter& interpreter) {
    i64 pack = thread_index();
    if (pack < interpreter.walk.count) interpreter.run<C, true>(interpreter.span<C>(pack));
}
