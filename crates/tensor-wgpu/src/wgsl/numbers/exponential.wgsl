// Exponentials, logarithms and what is built from them, in either float class.
//
// WGSL promises too little of its own: `exp` may be 3 + 2|x| ULP off, `log` has only an absolute bound near 1, and
// `tanh` may overflow on its way to 1.

const LN_2 = 0.69314718055994530942;
const LOG2_E = 1.4426950408889634074;

// `2^exponent * (1 + excess)`
struct Exponential { exponent: i32, excess: Value }

fn exp_minus_one_near_zero(r: Value) -> Value { return settle(r + r * r * exp_series(r)); }

// `exp(x + tail)`, where `tail` holds digits that `x` has no room for.
fn exponential(x: Value, tail: Value) -> Exponential {
    let bounded = clamp(x, -EXP_BOUND, EXP_BOUND);
    let doublings = floor(bounded * LOG2_E + 0.5);
    let r = settle(settle(bounded - doublings * LN_2_HIGH) + settle(tail - doublings * LN_2_LOW));
    return Exponential(i32(doublings), exp_minus_one_near_zero(r));
}

// `exp(x + tail) * 2^doublings`
fn exp_scaled(x: Value, tail: Value, doublings: i32) -> Value {
    let parts = exponential(x, tail);
    return keep_nan(x, scale_by(settle(1.0 + parts.excess), parts.exponent + doublings));
}

fn op_exp(x: Value) -> Value { return exp_scaled(x, 0.0, 0); }

fn op_exp2(x: Value) -> Value {
    let bounded = clamp(x, -EXP_BOUND * LOG2_E, EXP_BOUND * LOG2_E);
    let doublings = floor(bounded + 0.5);
    let excess = exp_minus_one_near_zero(settle(bounded - doublings) * LN_2);
    return keep_nan(x, scale_by(settle(1.0 + excess), i32(doublings)));
}

fn op_expm1(x: Value) -> Value {
    let parts = exponential(x, 0.0);
    // Beyond these exponents one of the two terms is lost in the other.
    let exponent = clamp(parts.exponent, -64, 64);
    let shifted = settle(parts.excess + settle(1.0 - power_of_two(-exponent)));
    return keep_nan(x, scale_by(shifted, max(parts.exponent, exponent)));
}

fn op_sigmoid(x: Value) -> Value {
    let small = op_exp(op_neg(op_abs(x)));
    return keep_nan(x, select(Value(1.0), small, has_minus(x)) / (1.0 + small));
}

fn op_tanh(x: Value) -> Value {
    let grown = op_expm1(2.0 * min(op_abs(x), 20.0));
    let size = select(grown / settle(grown + 2.0), 1.0 - settle(2.0 / (grown + 2.0)), grown > 2.0);
    return keep_nan(x, negate_if(size, has_minus(x)));
}

fn op_sinh(x: Value) -> Value {
    let grown = op_expm1(op_abs(x));
    let size = select(0.5 * (grown + grown / (grown + 1.0)), exp_scaled(op_abs(x), 0.0, -1), op_abs(x) > 20.0);
    return keep_nan(x, negate_if(size, has_minus(x)));
}

fn op_cosh(x: Value) -> Value {
    let larger = exp_scaled(op_abs(x), 0.0, -1);
    return keep_nan(x, larger + 0.25 / min(larger, 1e30));
}

// `|x|` as `2^exponent * (1 + excess)`, with the second factor between the roots of 1/2 and 2.
fn balanced(x: Value) -> Exponential {
    let parts = scientific(x);
    let halve = parts.fraction > 1.4142135623730951;
    return Exponential(parts.exponent + i32(halve), settle(select(parts.fraction, 0.5 * parts.fraction, halve) - 1.0));
}

// `log(1 + f) = 2 atanh(s)` with `s = f / (2 + f)`. As `2s = f - sf`, the division only reaches the smaller term.
fn log_near_one(f: Value) -> Value {
    let s = f / (2.0 + f);
    return settle(f - s * settle(f - 2.0 * s * s * atanh_series(s * s)));
}

// `result`, if `x` has a finite logarithm.
fn logarithm_or_limit(x: Value, result: Value) -> Value {
    let of_positive = select(x, settle(result), is_finite(x));
    return select(lowest(), select(of_positive, not_a_number(), has_minus(x)), is_nonzero(x));
}

fn op_log(x: Value) -> Value {
    let parts = balanced(x);
    let doublings = Value(parts.exponent);
    return logarithm_or_limit(x, doublings * LN_2_HIGH + settle(log_near_one(parts.excess) + doublings * LN_2_LOW));
}

fn op_log2(x: Value) -> Value {
    let parts = balanced(x);
    return logarithm_or_limit(x, Value(parts.exponent) + log_near_one(parts.excess) * LOG2_E);
}

fn op_log10(x: Value) -> Value { return op_mul(op_log(x), 0.43429448190325182765); }

fn op_log1p(x: Value) -> Value {
    let total = op_add(1.0, x);
    let lost = settle(x - settle(total - 1.0));
    return op_add(op_log(total), select(Value(), lost / total, is_moderate(total)));
}

// A number with twice the digits: the sum of the two.
struct Double { high: Value, low: Value }

// `|larger| >= |smaller|`, or `larger` is 0.
fn exact_sum(larger: Value, smaller: Value) -> Double {
    let total = op_add(larger, smaller);
    return Double(total, op_sub(smaller, op_sub(total, larger)));
}

fn double_log(x: Value) -> Double {
    let parts = balanced(x);
    let divisor = exact_sum(2.0, parts.excess);
    let s = settle(parts.excess / divisor.high);
    let s_low = (residual(parts.excess, s, divisor.high) - s * divisor.low) / divisor.high;
    let doublings = Value(parts.exponent);
    let leading = exact_sum(doublings * LN_2_HIGH, 2.0 * s);
    let rest = 2.0 * (s_low + s * s * (s_low + s * atanh_series(s * s))) + doublings * LN_2_LOW;
    return exact_sum(leading.high, op_add(leading.low, settle(rest)));
}

// `|x|^y`. The exponential magnifies the logarithm's error by `y log x`, so that is found to twice the digits.
fn power_of_size(x: Value, y: Value) -> Value {
    let size = op_abs(x);
    if size == 1.0 {
        return 1.0;
    }
    if !is_finite(x) | !is_finite(y) | !is_nonzero(x) {
        return select(Value(), highest(), (size > 1.0) != has_minus(y));
    }
    let logarithm = double_log(x);
    let product = op_mul(y, logarithm.high);
    let tail = y * logarithm.low - residual(product, y, logarithm.high);
    return exp_scaled(product, select(Value(), tail, op_abs(product) < EXP_BOUND), 0);
}

fn op_pow(x: Value, y: Value) -> Value {
    if !is_nonzero(y) | is_equal(x, 1.0) {
        return 1.0;
    }
    if is_equal(y, 1.0) | is_equal(y, 2.0) {
        return select(x, op_mul(x, x), y == 2.0);
    }
    let whole = op_floor(y) == y;
    if is_nan(x) | is_nan(y) | (is_less(x, 0.0) & is_finite(x) & !whole) {
        return not_a_number();
    }
    return negate_if(power_of_size(x, y), has_minus(x) & whole & is_finite(y) & is_odd(y));
}

fn erfc_of_size(x: Value) -> Value {
    let size = min(op_abs(x), ERFC_BOUND);
    let t = 2.0 / (2.0 + size);
    let square = op_mul(size, size);
    let gaussian = exp_scaled(-square, residual(square, size, size), 0);
    return settle(gaussian * (t * erfc_fit(2.0 * t - 1.0)));
}

fn op_erfc(x: Value) -> Value {
    let outer = erfc_of_size(x);
    return keep_nan(x, select(outer, 2.0 - outer, has_minus(x)));
}

fn op_erf(x: Value) -> Value {
    let near_zero = 1.1283791670955125739 * x * erf_series(x * x);
    return keep_nan(x, select(negate_if(1.0 - erfc_of_size(x), has_minus(x)), near_zero, op_abs(x) < 0.5));
}
