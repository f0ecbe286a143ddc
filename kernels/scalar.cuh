// The scalar opcodes, applied to a thread's pack of elements.
#pragma once

#include "element.cuh"

// In the order of Rust's `UnaryOp` and `BinaryOp`.
enum class Unary : u32 {
    Neg, Abs, Sign, BitNot, Floor, Ceil, Trunc, Round, Sqrt, Exp, Exp2, Expm1, Log, Log2, Log10, Log1p,
    Sin, Cos, Tan, Asin, Acos, Atan, Sinh, Cosh, Tanh, Erf, Erfc, Sigmoid,
};
enum class Binary : u32 {
    Add, Sub, Mul, Div, FloorDiv, Rem, Fmod, Pow, Atan2, Max, Min, Eq, Ne, Lt, Le, BitAnd, BitOr, BitXor, Shl, Shr,
};

// Thirty-two bytes: enough to pay for decoding an opcode, and one full access even of halves.
template <class C> constexpr int PACK = 32 / sizeof(C);
template <class C> using Pack = Vector<C, PACK<C>>;

template <class C> DEVICE Pack<C> splat(C value) {
    Pack<C> pack;
    UNROLL for (int e = 0; e < PACK<C>; e++) pack[e] = value;
    return pack;
}

// Signed overflow is undefined in C++, so integers wrap as u64.
template <class C> DEVICE C add(C a, C b) {
    if constexpr (is_float<C>) return a + b;
    else return C(u64(a) + u64(b));
}

template <class C> DEVICE C multiply(C a, C b) {
    if constexpr (is_float<C>) return a * b;
    else return C(u64(a) * u64(b));
}

template <class C> DEVICE C negate(C a) {
    if constexpr (is_float<C>) return -a;
    else return C(0 - u64(a));
}

template <class C> DEVICE C maximum(C a, C b) { return a > b || a != a ? a : b; }
template <class C> DEVICE C minimum(C a, C b) { return a < b || a != a ? a : b; }

// What networks seldom use, and all of f64, stays out of line: eight copies of it would crowd the instruction cache.
template <class C> OUTLINED C rare_unary(Unary op, C x) {
    switch (op) {
        case Unary::Floor: return floor(x);
        case Unary::Ceil: return ceil(x);
        case Unary::Trunc: return trunc(x);
        case Unary::Round: return rint(x);
        case Unary::Sqrt: return sqrt(x);
        case Unary::Exp: return exp(x);
        case Unary::Exp2: return exp2(x);
        case Unary::Expm1: return expm1(x);
        case Unary::Log: return log(x);
        case Unary::Log2: return log2(x);
        case Unary::Log10: return log10(x);
        case Unary::Log1p: return log1p(x);
        case Unary::Sin: return sin(x);
        case Unary::Cos: return cos(x);
        case Unary::Tan: return tan(x);
        case Unary::Asin: return asin(x);
        case Unary::Acos: return acos(x);
        case Unary::Atan: return atan(x);
        case Unary::Sinh: return sinh(x);
        case Unary::Cosh: return cosh(x);
        case Unary::Tanh: return tanh(x);
        case Unary::Erf: return erf(x);
        case Unary::Erfc: return erfc(x);
        default: return 1 / (1 + exp(-x));
    }
}

template <class C> DEVICE C rare_float_binary(Binary op, C a, C b) {
    if (op == Binary::Pow) return pow(a, b);
    if (op == Binary::Atan2) return atan2(a, b);
    C remainder = fmod(a, b);
    bool opposed = remainder != 0 && (remainder < 0) != (b < 0);
    if (op == Binary::Fmod) return remainder;
    if (op == Binary::Rem) return opposed ? remainder + b : remainder;
    if (b == 0) return a / b;
    // A whole number but for rounding, which `floor(a / b)` would not be right about.
    C quotient = (a - remainder) / b - opposed;
    if (quotient == 0) return copysign(C(0), a / b);
    C whole = floor(quotient);
    return quotient - whole > C(0.5) ? whole + 1 : whole;
}

template <class C> DEVICE C rare_integer_binary(Binary op, C a, C b) {
    if (op == Binary::Pow) {
        if (b < 0 && a != 1 && a != C(-1)) return 0;
        C power = 1;
        for (u64 exponent = b; exponent != 0; exponent >>= 1, a = multiply(a, a)) {
            if (exponent & 1) power = multiply(power, a);
        }
        return power;
    }
    if (b == 0) return 0;
    C quotient = b < 0 && b == C(-1) ? negate(a) : a / b;
    C remainder = add(a, negate(multiply(quotient, b)));
    bool opposed = remainder != 0 && (remainder < 0) != (b < 0);
    if (op == Binary::FloorDiv) return quotient - opposed;
    return op == Binary::Rem && opposed ? remainder + b : remainder;
}

template <class C> OUTLINED C rare_binary(Binary op, C a, C b) {
    if constexpr (is_float<C>) return rare_float_binary(op, a, b);
    else return rare_integer_binary(op, a, b);
}

#define EACH(result)                           \
    UNROLL for (int e = 0; e < PACK<C>; e++) { \
        C x = pack[e];                         \
        pack[e] = (result);                    \
    }                                          \
    return

template <class C> DEVICE void apply(Unary op, Pack<C>& pack) {
    if constexpr (same<C, f32>) {
        switch (op) {
            case Unary::Sqrt: EACH(sqrt(x));
            case Unary::Exp: EACH(exp(x));
            case Unary::Log: EACH(log(x));
            case Unary::Tanh: EACH(tanh(x));
            case Unary::Erf: EACH(erf(x));
            case Unary::Sigmoid: EACH(1 / (1 + exp(-x)));
            default: break;
        }
    }
    if (op == Unary::Neg) { EACH(negate(x)); }
    if (op == Unary::Sign) { EACH(C((x > 0) - (x < 0))); }
    if constexpr (is_float<C>) {
        if (op == Unary::Abs) { EACH(fabs(x)); }
        EACH(rare_unary(op, x));
    } else {
        EACH(op == Unary::BitNot ? ~x : x < 0 ? negate(x) : x);
    }
}

template <class C> DEVICE void apply(Binary op, Pack<C>& pack, const Pack<C>& y) {
    switch (op) {
        case Binary::Add: EACH(add(x, y[e]));
        case Binary::Sub: EACH(add(x, negate(y[e])));
        case Binary::Mul: EACH(multiply(x, y[e]));
        case Binary::Max: EACH(maximum(x, y[e]));
        case Binary::Min: EACH(minimum(x, y[e]));
        case Binary::Eq: EACH(C(x == y[e]));
        case Binary::Ne: EACH(C(x != y[e]));
        case Binary::Lt: EACH(C(x < y[e]));
        case Binary::Le: EACH(C(x <= y[e]));
        default: break;
    }
    if constexpr (is_float<C>) {
        if (op == Binary::Div) { EACH(x / y[e]); }
    } else {
        switch (op) {
            case Binary::BitAnd: EACH(x & y[e]);
            case Binary::BitOr: EACH(x | y[e]);
            case Binary::BitXor: EACH(x ^ y[e]);
            case Binary::Shl: EACH(u64(y[e]) < 64 ? C(u64(x) << y[e]) : 0);
            case Binary::Shr: EACH(u64(y[e]) < 64 ? x >> y[e] : x >> 63 >> 1);
            default: break;
        }
    }
    EACH(rare_binary(op, x, y[e]));
}

// What storing as `dtype` and loading again would give.
template <class C> DEVICE void round_to(DType dtype, Pack<C>& pack) {
    with_dtype<C>(dtype, [&](auto type) {
        using T = decltype(type);
        if constexpr (is_float<T> == is_float<C> || same<T, boolean>) { EACH(convert<C>(convert<T>(x))); }
    });
}

#undef EACH
