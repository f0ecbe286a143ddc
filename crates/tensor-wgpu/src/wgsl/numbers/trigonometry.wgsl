// The circular functions, in either float class.
//
// WGSL's `sin` and `cos` may be 2^-11 off, and promise nothing beyond pi; its `atan` may be 4,096 ULP off.

const PI = 3.14159265358979323846;

// `quadrant * pi / 2 + rest`, up to whole turns, with `|rest| <= pi / 4`.
struct Angle { quadrant: u32, rest: Value }

// Payne and Hanek's reduction of `|x|`: its digits times the only bits of 2 / pi that matter at its size.
fn reduce_angle(x: Value) -> Angle {
    if (op_abs(x) <= PI / 4) | !is_finite(x) {
        return Angle(0u, select(not_a_number(), op_abs(x), is_finite(x)));
    }
    let digits = wide_shr(digits_of(x), 64u - DIGITS);
    let skipped = u32(exponent_of(x) + 63 - i32(DIGITS));
    // The product in fixed point, lowest word first. The top two bits count quarter turns.
    var product = array<u32, ANGLE_WORDS>();
    var carry = vec2u();
    for (var i = 0u; i < ANGLE_WORDS; i++) {
        let at = skipped / 32u + ANGLE_WORDS - 1u - i;
        let bits = wide_shl(vec2u(TWO_OVER_PI[at + 1u], TWO_OVER_PI[at]), skipped % 32u).y;
        let low = wide_add(wide_product(digits.x, bits), vec2u(carry.x, 0u));
        carry = wide_add(wide_product(digits.y, bits), wide_add(vec2u(low.y, 0u), vec2u(carry.y, 0u)));
        product[i] = low.x;
    }
    let top = product[ANGLE_WORDS - 1u];
    let rounds_up = (top & 0x20000000u) != 0u;
    let flip = select(0u, ALL_BITS, rounds_up);
    var fraction = Value();
    for (var i = 0u; i < ANGLE_WORDS - 1u; i++) {
        fraction = (fraction + Value(product[i] ^ flip)) * 0x1p-32;
    }
    fraction += Value((top ^ flip) & 0x3fffffffu);
    return Angle((top >> 30u) + u32(rounds_up), negate_if(fraction * (PI * 0x1p-31), rounds_up));
}

fn sine_of(angle: Angle, quarter_turns: u32) -> Value {
    let quadrant = angle.quadrant + quarter_turns;
    let r = angle.rest;
    let z = r * r;
    let size = select(r + r * z * sin_series(z), 1.0 + z * cos_series(z), (quadrant & 1u) != 0u);
    return keep_nan(r, negate_if(size, (quadrant & 2u) != 0u));
}

fn op_sin(x: Value) -> Value { return negate_if(sine_of(reduce_angle(x), 0u), has_minus(x)); }
fn op_cos(x: Value) -> Value { return sine_of(reduce_angle(x), 1u); }

fn op_tan(x: Value) -> Value {
    let angle = reduce_angle(x);
    return negate_if(op_div(sine_of(angle, 0u), sine_of(angle, 1u)), has_minus(x));
}

fn op_atan2(y: Value, x: Value) -> Value {
    let steep = wide_less(size_words(x), size_words(y));
    let smaller = op_abs(select(y, x, steep));
    let larger = op_abs(select(x, y, steep));
    let ratio = select(select(Value(), op_div(smaller, larger), is_nonzero(smaller)), 1.0, is_infinite(smaller));
    // Past tan(pi / 8) the series is slow, so the angle is measured from the diagonal.
    let diagonal = ratio > 0.41421356237309505;
    let t = select(ratio, (ratio - 1.0) / (ratio + 1.0), diagonal);
    let octant = settle(select(Value(), PI / 4, diagonal) + settle(t - t * t * t * atanh_series_far(-t * t)));
    let quadrant = settle(select(octant, PI / 2 - octant, steep));
    return keep_nan(x, keep_nan(y, negate_if(select(quadrant, PI - quadrant, has_minus(x)), has_minus(y))));
}

fn other_leg(x: Value) -> Value { return op_sqrt(op_mul(op_sub(1.0, x), op_add(1.0, x))); }

fn op_atan(x: Value) -> Value { return op_atan2(x, 1.0); }
fn op_asin(x: Value) -> Value { return op_atan2(x, other_leg(x)); }
fn op_acos(x: Value) -> Value { return op_atan2(other_leg(x), x); }
