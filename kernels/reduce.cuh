// Reduces the result of an elementwise program. The order of combination depends on the shape alone.
#pragma once

#include "interpreter.cuh"

// In the order of Rust's `ReduceOp`.
enum class Reduction : u32 { Sum, Prod, Max, Min };

struct ReduceArguments {
    // Its packs, in the order of its walk, are the elements of `lines`.
    Interpreter interpreter;
    Lines lines;
    // With strides of 0 along the reduced dimensions.
    Operand output;
    // The bytes between the outputs of consecutive splits.
    i64 split_stride;
    Reduction op;
    // Whether rows run along a reduced dimension, so that the elements of a pack belong to one output.
    u32 rows_are_reduced;
};

template <class C> DEVICE C neutral(Reduction op) {
    if (op == Reduction::Sum || op == Reduction::Prod) return op == Reduction::Prod;
    if constexpr (is_float<C>) return op == Reduction::Max ? -infinity() : infinity();
    else return C((op == Reduction::Max ? 0 : ~0ull) ^ (u64(same<C, i64>) << 63));
}

template <class C, int N> DEVICE void combine(Reduction op, C* totals, const C* values) {
    switch (op) {
        case Reduction::Sum: UNROLL for (int e = 0; e < N; e++) totals[e] = add(totals[e], values[e]); break;
        case Reduction::Prod: UNROLL for (int e = 0; e < N; e++) totals[e] = multiply(totals[e], values[e]); break;
        case Reduction::Max: UNROLL for (int e = 0; e < N; e++) totals[e] = maximum(totals[e], values[e]); break;
        default: UNROLL for (int e = 0; e < N; e++) totals[e] = minimum(totals[e], values[e]);
    }
}

template <class C> DEVICE void reduce(const ReduceArguments& a) {
    Share share = a.lines.share();
    C nothing = neutral<C>(a.op);
    Pack<C> total = splat(nothing);
    ROLLED for (i64 along = share.begin + share.member; along < share.end; along += share.team) {
        Span span = a.interpreter.span<C>(a.lines.element(share, along));
        Pack<C> value = a.interpreter.run<C, false>(span);
        UNROLL for (int e = 0; e < PACK<C>; e++) value[e] = e < span.count ? value[e] : nothing;
        combine<C, PACK<C>>(a.op, total.at, value.at);
    }

    // The program is done with the slots. In each round the upper half of a team hands its totals to the lower.
    for (int half = share.team / 2; half > 0; half /= 2) {
        if (share.member >= half && share.member < 2 * half) write_slot<C>(0, total);
        __syncthreads();
        if (share.member < half) {
            combine<C, PACK<C>>(a.op, total.at, read_slot<C>(0, threadIdx.x + half * share.pitch).at);
        }
    }
    if (!share.active || share.member != 0) return;

    Span span = a.interpreter.span<C>(a.lines.element(share, 0));
    if (a.rows_are_reduced) {
        if constexpr (PACK<C> == 8) combine<C, 4>(a.op, total.at, total.at + 4);
        combine<C, 2>(a.op, total.at, total.at + 2);
        combine<C, 1>(a.op, total.at, total.at + 1);
        span.count = 1;
    }
    store_pack<C>(a.output, a.output.at(span.position) + share.split * a.split_stride, span, total);
}
