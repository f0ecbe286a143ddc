// Arithmetic in either float class.
//
// A shader compiler may assume that no value is NaN or infinite, and may reassociate and fuse. So such values are
// made and recognised by their bits, and `settle` fences every result whose rounding matters.

const INFINITY_WORD = u32(2 * BIAS + 1) << TOP_FRACTION_BITS;
const EXPONENT_BITS = 31u - TOP_FRACTION_BITS;

// The same value, but the compiler cannot know that: `args.zero` is 0 only at run time.
fn settle(x: Value) -> Value { return from_words(to_words(x) ^ vec2u(0u, args.zero)); }

// Likewise, and unlike any result of `settle`. Otherwise `x - x` would become 0 and `x / x` 1, even for infinity.
fn disguise(x: Value) -> Value { return from_words(to_words(x) | vec2u(0u, args.zero)); }

fn not_a_number() -> Value { return from_words(vec2u(0u, ~TOP_BIT | args.zero)); }
fn highest() -> Value { return from_words(vec2u(0u, INFINITY_WORD | args.zero)); }
fn lowest() -> Value { return op_neg(highest()); }

fn size_words(x: Value) -> vec2u { return to_words(x) & vec2u(ALL_BITS, ~TOP_BIT); }
fn is_nan(x: Value) -> bool { return wide_less(vec2u(0u, INFINITY_WORD), size_words(x)); }
fn is_infinite(x: Value) -> bool { return all(size_words(x) == vec2u(0u, INFINITY_WORD)); }
fn is_finite(x: Value) -> bool { return size_words(x).y < INFINITY_WORD; }
fn is_nonzero(x: Value) -> bool { return any(size_words(x) != vec2u()); }
fn has_minus(x: Value) -> bool { return to_words(x).y >= TOP_BIT; }
fn is_equal(a: Value, b: Value) -> bool { return (a == b) & !is_nan(a) & !is_nan(b); }
fn is_less(a: Value, b: Value) -> bool { return (a < b) & !is_nan(a) & !is_nan(b); }

fn negate_if(x: Value, negate: bool) -> Value {
    return from_words(to_words(x) ^ vec2u(0u, select(0u, TOP_BIT, negate)));
}

// `result`, unless `x` is NaN.
fn keep_nan(x: Value, result: Value) -> Value { return select(settle(result), x, is_nan(x)); }

fn exponent_of(x: Value) -> i32 { return i32(size_words(x).y >> TOP_FRACTION_BITS) - BIAS; }
fn power_of_two(exponent: i32) -> Value { return from_words(vec2u(0u, u32(exponent + BIAS) << TOP_FRACTION_BITS)); }

// `x * 2^exponent`, in two steps so that the result can overflow or be subnormal.
fn scale_by(x: Value, exponent: i32) -> Value {
    let first = exponent >> 1u;
    return settle(settle(x * power_of_two(first)) * power_of_two(exponent - first));
}

// The digits of a normal number, with the leading 1 at the top of the two words.
fn digits_of(x: Value) -> vec2u { return wide_shl(to_words(x), EXPONENT_BITS) | vec2u(0u, TOP_BIT); }

struct Scientific { fraction: Value, exponent: i32 }

// `|x|` as a fraction in [1, 2) and an exponent. `x` is finite and not 0.
fn scientific(x: Value) -> Scientific {
    var words = size_words(x);
    var exponent = exponent_of(x);
    if exponent == -BIAS {
        let shift = wide_leading_zeros(words) - EXPONENT_BITS;
        words = wide_shl(words, shift);
        exponent += 1 - i32(shift);
    }
    let top = (words.y & ~INFINITY_WORD) | (u32(BIAS) << TOP_FRACTION_BITS);
    return Scientific(from_words(vec2u(words.x, top)), exponent);
}

fn leading_half(x: Value) -> Value { return from_words(to_words(x) & LEADING_HALF); }

// `c - a * b` where the two nearly cancel. Products of halves are exact, and WGSL's `fma` need not be fused.
fn residual(c: Value, a: Value, b: Value) -> Value {
    let a_high = leading_half(a);
    let b_high = leading_half(b);
    let a_low = settle(a - a_high);
    let b_low = settle(b - b_high);
    return settle(settle(settle(settle(c - a_high * b_high) - a_high * b_low) - a_low * b_high) - a_low * b_low);
}

// Whether `residual` has room to work at this size.
fn is_moderate(x: Value) -> bool { return abs(exponent_of(x)) < BIAS - 2 * i32(DIGITS); }

fn from_bool(truth: bool) -> Value { return Value(truth); }

// Saturates, and takes NaN to 0.
fn to_integer(x: Value, has_sign: bool) -> vec2u {
    let exponent = exponent_of(x);
    let greatest = vec2u(ALL_BITS, select(ALL_BITS, ~TOP_BIT, has_sign));
    let whole = wide_negate_if(wide_shr(digits_of(x), u32(63 - exponent) & 63u), has_minus(x));
    let saturated = select(whole, select(greatest, ~greatest, has_minus(x)), exponent >= 64 - i32(has_sign));
    return select(saturated, vec2u(), (exponent < 0) | is_nan(x) | (has_minus(x) & !has_sign));
}

fn multiply_add(a: Value, b: Value, c: Value) -> Value { return fma(a, b, c); }

fn op_neg(x: Value) -> Value { return negate_if(disguise(x), true); }
fn op_abs(x: Value) -> Value { return from_words(size_words(x)); }
fn op_sign(x: Value) -> Value { return select(Value(), negate_if(1.0, has_minus(x)), is_nonzero(x) & !is_nan(x)); }
fn op_floor(x: Value) -> Value { return select(x, floor(x), is_finite(x)); }
fn op_ceil(x: Value) -> Value { return select(x, ceil(x), is_finite(x)); }
fn op_add(a: Value, b: Value) -> Value { return settle(a + b); }
fn op_sub(a: Value, b: Value) -> Value { return settle(a - disguise(b)); }
fn op_mul(a: Value, b: Value) -> Value { return settle(a * b); }

// Mesa's software driver gets `trunc` and `round` of an `f64` wrong, so both are made from `floor`.
fn op_trunc(x: Value) -> Value { return negate_if(op_floor(op_abs(x)), has_minus(x)); }
fn is_odd(whole: Value) -> bool { return floor(0.5 * whole) != 0.5 * whole; }

fn op_round(x: Value) -> Value {
    let below = floor(op_abs(x));
    let excess = op_sub(op_abs(x), below);
    let size = below + from_bool((excess > 0.5) | ((excess == 0.5) & is_odd(below)));
    return select(x, negate_if(size, has_minus(x)), is_finite(x));
}

// The built-in division may be 2.5 ULP off, which would make `floor(21 / 7)` 2. One Newton step mends it.
fn op_div(a: Value, b: Value) -> Value {
    // Its accuracy is undefined where the divisor's reciprocal is subnormal.
    let shrink = select(Value(1.0), Value(0.25), exponent_of(b) >= BIAS - 1);
    let rough = settle(settle(a * shrink) / disguise(b * shrink));
    let refined = settle(rough + residual(a, rough, b) / b);
    return select(rough, refined, is_moderate(a) & is_moderate(b) & is_moderate(rough));
}

fn op_sqrt(x: Value) -> Value {
    let rough = settle(sqrt(x));
    let root = select(rough, settle(rough + residual(x, rough, rough) / (rough + rough)), is_moderate(x));
    return select(x, select(select(x, root, is_finite(x)), not_a_number(), has_minus(x)), is_nonzero(x));
}

// Exact, by long division.
fn op_fmod(a: Value, b: Value) -> Value {
    if !is_finite(a) | is_nan(b) | !is_nonzero(b) {
        return not_a_number();
    }
    if wide_less(size_words(a), size_words(b)) {
        return a;
    }
    let dividend = scientific(a);
    let divisor = scientific(b);
    var rest = dividend.fraction;
    for (var exponent = dividend.exponent; exponent >= divisor.exponent; exponent--) {
        rest = 2.0 * settle(select(rest, rest - divisor.fraction, rest >= divisor.fraction));
    }
    return negate_if(scale_by(rest, divisor.exponent - 1), has_minus(a));
}

fn opposes(remainder: Value, divisor: Value) -> bool {
    return is_nonzero(remainder) & (has_minus(remainder) != has_minus(divisor));
}

fn op_rem(a: Value, b: Value) -> Value {
    let remainder = op_fmod(a, b);
    return select(remainder, op_add(remainder, b), opposes(remainder, b));
}

fn op_floordiv(a: Value, b: Value) -> Value {
    let remainder = op_fmod(a, b);
    let nearly_whole = op_div(select(a, op_sub(a, remainder), is_nonzero(b)), b);
    return op_round(op_sub(nearly_whole, from_bool(opposes(remainder, b))));
}
