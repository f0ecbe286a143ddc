// The element types, the conversions between them, and loads and stores of several at once.
#pragma once

#include <platform.cuh>

using u8 = unsigned char;
using i8 = signed char;
using u16 = unsigned short;
using i16 = short;
using u32 = unsigned;
using i32 = int;
using u64 = unsigned long long;
using i64 = long long;
using f32 = float;
using f64 = double;
struct f16 { u16 bits; };
struct bf16 { u16 bits; };
// C++'s own bool would make a byte above 1 undefined.
struct boolean { u8 byte; };

// In the order of Rust's `DType`.
enum class DType : u32 { Bool, U8, I8, U16, I16, U32, I32, U64, I64, F16, BF16, F32, F64 };

template <class A, class B> constexpr bool same = false;
template <class A> constexpr bool same<A, A> = true;
template <class T> constexpr bool is_half = same<T, f16> || same<T, bf16>;
template <class T> constexpr bool is_float = is_half<T> || same<T, f32> || same<T, f64>;

template <class T> struct Widened { using Type = f32; };
template <> struct Widened<f64> { using Type = f64; };
// The type that a float type is computed in.
template <class T> using Wide = typename Widened<T>::Type;

#define FOR_EACH_FLOAT(X) X(f16) X(bf16) X(f32) X(f64)

constexpr u32 ALL_LANES = 0xffffffff;

template <class T> DEVICE T lesser(T a, T b) { return b < a ? b : a; }
template <class T> DEVICE T greater(T a, T b) { return b > a ? b : a; }

template <class To, class From> DEVICE To reinterpret(From from) {
    static_assert(sizeof(To) == sizeof(From));
    To to;
    memcpy(&to, &from, sizeof(To));
    return to;
}

DEVICE f32 infinity() { return reinterpret<f32>(0x7f800000u); }

// As Rust's `as`, with a float going to an integer by way of 64 bits.
template <class To, class From> DEVICE To convert(From x) {
    if constexpr (same<To, From>) {
        return x;
    } else if constexpr (same<From, boolean>) {
        return convert<To>(u32(x.byte != 0));
    } else if constexpr (same<From, f16>) {
        return convert<To>(f16_bits_to_float(x.bits));
    } else if constexpr (same<From, bf16>) {
        return convert<To>(reinterpret<f32>(u32(x.bits) << 16));
    } else if constexpr (same<To, boolean>) {
        return {x != 0};
    } else if constexpr (same<To, f16>) {
        return {float_to_f16_bits(f32(x))};
    } else if constexpr (same<To, bf16>) {
        // To nearest even, in integers: the instruction needs sm_80.
        u32 bits = reinterpret<u32>(f32(x)), rounded = bits + 0x7fff + (bits >> 16 & 1);
        return {u16((x != x ? 0x7fc00000 : rounded) >> 16)};
    } else if constexpr (is_float<From> && same<To, u64>) {
        return x >= From(0x1p64) ? ~0ull : x > 0 ? u64(x) : 0;
    } else if constexpr (is_float<From> && !is_float<To>) {
        return To(x >= From(0x1p63) ? i64(~0ull >> 1) : x == x ? i64(greater(x, From(-0x1p63))) : 0);
    } else {
        return To(x);
    }
}

// Calls `f` with a value of the type that `dtype` names. An integer class `C` meets no floats, so it omits them.
template <class C = f32, class F> DEVICE void with_dtype(DType dtype, F f) {
    if constexpr (is_float<C>) {
        if (dtype == DType::F32) return f(f32{});
        if (dtype == DType::BF16) return f(bf16{});
        if (dtype == DType::F16) return f(f16{});
        if (dtype == DType::F64) return f(f64{});
    }
    switch (dtype) {
        case DType::Bool: return f(boolean{});
        case DType::U8: return f(u8{});
        case DType::I8: return f(i8{});
        case DType::U16: return f(u16{});
        case DType::I16: return f(i16{});
        case DType::U32: return f(u32{});
        case DType::I32: return f(i32{});
        case DType::U64: return f(u64{});
        default: return f(i64{});
    }
}

template <class C> DEVICE C load_as(const char* address, DType dtype) {
    C value;
    with_dtype<C>(dtype, [&](auto type) { value = convert<C>(*reinterpret_cast<const decltype(type)*>(address)); });
    return value;
}

template <class C> DEVICE void store_as(char* address, DType dtype, C value) {
    with_dtype<C>(dtype, [&](auto type) {
        *reinterpret_cast<decltype(type)*>(address) = convert<decltype(type)>(value);
    });
}

template <class T, int N> struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Vector {
    T at[N];
    DEVICE T& operator[](int i) { return at[i]; }
    DEVICE const T& operator[](int i) const { return at[i]; }
};

// As many elements as one access can move.
template <class T> constexpr int PER_ACCESS = 16 / sizeof(T);
template <class T> using Access = Vector<T, PER_ACCESS<T>>;

template <class V> DEVICE bool is_aligned_for(const void* address) {
    return reinterpret_cast<u64>(address) % alignof(V) == 0;
}

// Vectors move as 32-bit words: the compiler would split a vector of narrower elements into several accesses.
template <class V> using Words = Vector<u32, sizeof(V) / 4>;

template <class V> DEVICE V read_aligned(const void* address) {
    return reinterpret<V>(*static_cast<const Words<V>*>(address));
}

template <class V> DEVICE void write_aligned(void* address, const V& vector) {
    *static_cast<Words<V>*>(address) = reinterpret<Words<V>>(vector);
}

// Elements `from..to` of the vector at `first`, and zeros for the rest. One access if the vector is whole and aligned.
template <class T> DEVICE Access<T> read_some(const T* first, i64 from, i64 to, i64 stride = 1) {
    if (from <= 0 && to >= PER_ACCESS<T> && stride == 1 && is_aligned_for<Access<T>>(first)) {
        return read_aligned<Access<T>>(first);
    }
    Access<T> vector;
    UNROLL for (int e = 0; e < PER_ACCESS<T>; e++) vector[e] = e >= from && e < to ? first[e * stride] : T{};
    return vector;
}

template <class T> DEVICE void write_some(T* first, i64 from, i64 to, i64 stride, const Access<T>& vector) {
    if (from <= 0 && to >= PER_ACCESS<T> && stride == 1 && is_aligned_for<Access<T>>(first)) {
        return write_aligned(first, vector);
    }
    UNROLL for (int e = 0; e < PER_ACCESS<T>; e++) {
        if (e >= from && e < to) first[e * stride] = vector[e];
    }
}

// Calls `f` with a value of `width` bytes, for kernels that only move bits.
template <class F> DEVICE void with_width(u32 width, F f) {
    switch (width) {
        case 1: return f(u8{});
        case 2: return f(u16{});
        case 4: return f(u32{});
        case 8: return f(u64{});
        default: return f(Access<u32>{});
    }
}

DEVICE void move_bytes(char* target, const char* source, u32 width) {
    with_width(width, [&](auto type) {
        *reinterpret_cast<decltype(type)*>(target) = *reinterpret_cast<const decltype(type)*>(source);
    });
}
