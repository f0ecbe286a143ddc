// The stored forms of the float dtypes, and of elements that share a word.
//
// Halves are converted by their bits: the built-in conversions may round either way and flush subnormals.

fn decode_f16(raw: vec2u) -> Value {
    let size = raw.x & 0x7fffu;
    let normal = (size << 13u) + select(0x38000000u, 0x70000000u, size >= 0x7c00u);
    let subnormal = bitcast<u32>(f32(size) * 0x1p-24f);
    return from_f32(bitcast<f32>(select(normal, subnormal, size < 0x400u) | ((raw.x & 0x8000u) << 16u)));
}

fn encode_f16(value: Value) -> vec2u {
    let bits = bitcast<u32>(to_f32(value));
    let size = bits & ~TOP_BIT;
    let normal = min(shift_rounding(size - 0x38000000u, 13u), 0x7c00u);
    let subnormal = shift_rounding((size & 0x7fffffu) | 0x800000u, min(126u - (size >> 23u), 25u));
    let number = select(normal, subnormal, size < 0x38800000u);
    return vec2u(select(number, 0x7e00u, size > 0x7f800000u) | ((bits >> 16u) & 0x8000u), 0u);
}

fn decode_bf16(raw: vec2u) -> Value {
    return from_f32(bitcast<f32>(raw.x << 16u));
}

fn encode_bf16(value: Value) -> vec2u {
    let bits = bitcast<u32>(to_f32(value));
    return vec2u(select(shift_rounding(bits, 16u), 0x7fc0u, (bits & ~TOP_BIT) > 0x7f800000u), 0u);
}

fn decode_f32(raw: vec2u) -> Value {
    return from_f32(bitcast<f32>(raw.x));
}

fn encode_f32(value: Value) -> vec2u {
    return vec2u(bitcast<u32>(to_f32(value)), 0u);
}

fn decode_f64(raw: vec2u) -> Value {
    return from_f64(join_f64(raw));
}

fn encode_f64(value: Value) -> vec2u {
    return split_f64(to_f64(value));
}

fn join_f64(words: vec2u) -> f64 {
    return bitcast<f64>(u64(words.x) | (u64(words.y) << 32u));
}

fn split_f64(value: f64) -> vec2u {
    let bits = bitcast<u64>(value);
    return vec2u(u32(bits), u32(bits >> 32u));
}

// A right shift that rounds to nearest, and halves to even.
fn shift_rounding(bits: u32, count: u32) -> u32 {
    return (bits + (1u << (count - 1u)) - 1u + ((bits >> count) & 1u)) >> count;
}

fn split_quad_1(cell: u32) -> vec4u {
    return (vec4u(cell) >> vec4u(0u, 8u, 16u, 24u)) & vec4u(0xffu);
}

fn join_quad_1(elements: vec4u) -> u32 {
    let placed = (elements & vec4u(0xffu)) << vec4u(0u, 8u, 16u, 24u);
    return placed.x | placed.y | placed.z | placed.w;
}

fn split_quad_2(cell: vec2u) -> vec4u {
    return (cell.xxyy >> vec4u(0u, 16u, 0u, 16u)) & vec4u(0xffffu);
}

fn join_quad_2(elements: vec4u) -> vec2u {
    return (elements.xz & vec2u(0xffffu)) | (elements.yw << vec2u(16u));
}

fn split_quad_4(cell: vec4u) -> vec4u {
    return cell;
}

fn join_quad_4(elements: vec4u) -> vec4u {
    return elements;
}
