// Tiled attention, after FlashAttention-2 (Dao, 2023): the scores never reach global memory.
//
// A block owns 64 rows of one head, and streams the other side past them. The backward pass is two kernels, one owning
// queries and one owning keys, so that it needs no atomics and gives the same bits on every run.
#pragma once

#include "philox.cuh"
#include "strip.cuh"
#include "walk.cuh"

constexpr int ATTENTION_THREADS = 128, OWNED = 64;

// `[batch, heads, rows, width]`, with strides in elements.
struct Heads {
    void* data;
    i64 batch_stride, head_stride, row_stride;

    template <class T> DEVICE T* row(i64 batch, i64 head, i64 row) const {
        return static_cast<T*>(data) + batch * batch_stride + head * head_stride + row * row_stride;
    }
};

// What the gradient of a query's scores needs. A query that sees no key has an `inverse_sum` of 0.
struct alignas(16) QueryState {
    f32 max, inverse_sum;
    // The dot product of the output and its gradient.
    f32 delta;
};

// A number for each row of the batch, unless `data` is null.
struct RowNumbers {
    const i64* data;
    i64 stride;

    DEVICE i64 within(i64 batch, i64 least, i64 most, i64 otherwise) const {
        return data ? lesser(greater(data[batch * stride], least), most) : otherwise;
    }
};

// The weight at a row-major position is kept if the top 24 bits of that word of the stream reach `threshold`.
struct Dropout {
    u64 seed, stream, first_block;
    u32 threshold;
    f32 gain;
};

enum class MaskType : u32 { Own, Bool, F32 };

// As `Band::MAX_SHIFT` in tensor-core.
constexpr i64 MAX_SHIFT = i64(1) << 60;

struct AttentionArguments {
    Heads query, key, value, output, mask;
    Heads grad, query_grad, key_grad, value_grad;
    i64 mask_column_stride;
    // `[batch, heads, queries, 2]`: each query's `max` and `inverse_sum`.
    f32* statistics;
    // `[batch, heads, queries]`: the first backward kernel writes them for the second.
    QueryState* states;
    // Query `i` sees the keys from `i + lowest` to `i + highest`, both moved by its row's shift.
    i64 lowest, highest;
    RowNumbers shifts, key_lengths;
    Dropout dropout;
    int heads, key_heads, queries, keys, width, value_width;
    MaskType mask_type;
    // 0 if there is none.
    f32 soft_cap;
    f64 scale;
};

// Narrower heads are padded with zeros to `WIDTH`.
template <class T, int WIDTH> struct Attention {
    // The rows streamed at a time, as many as the registers allow.
    static constexpr int STEP = is_half<T> && WIDTH == 64 ? 64 : 32;
    static constexpr int PITCH = PITCH_OF<T, WIDTH>, N = PER_ACCESS<T>;
    using Scores = Strip<STEP>;
    using Sums = Strip<WIDTH>;

    const AttentionArguments& a;
    i64 batch;
    // The first row of the block, and of this warp's strip.
    int head, first, strip;
    // This row's band, and the keys that it has.
    int lowest, highest, length;
    // Under dropout, a bit for each weight that the block is working on: two words for each query.
    u32* kept_bits = reinterpret_cast<u32*>(dynamic_shared());
    T* free_shared = reinterpret_cast<T*>(kept_bits + (a.dropout.threshold ? 2 * OWNED : 0));

    // Under a causal mask late queries and early keys have the most work, so those blocks come first.
    DEVICE Attention(const AttentionArguments& arguments, bool owns_keys) : a(arguments), batch(blockIdx.x) {
        int tiles = ((owns_keys ? a.keys : a.queries) + OWNED - 1) / OWNED, tile = int(take_digit(batch, tiles));
        head = int(take_digit(batch, owns_keys ? a.key_heads : a.heads));
        first = (owns_keys ? tile : tiles - 1 - tile) * OWNED;
        strip = first + threadIdx.x / 32 * 16;
        i64 shift = a.shifts.within(batch, -MAX_SHIFT, MAX_SHIFT, 0);
        auto shifted = [&](i64 bound) { return int(lesser<i64>(greater<i64>(bound + shift, -a.queries), a.keys)); };
        lowest = shifted(a.lowest);
        highest = shifted(a.highest);
        length = int(a.key_lengths.within(batch, 0, a.keys, a.keys));
    }

    DEVICE static f32 exponential(f32 x) { return is_half<T> ? fast_exp(x) : exp(x); }

    DEVICE int group_size() const { return a.heads / a.key_heads; }
    // The keys that a block of queries sees, and the queries that see a block of keys.
    DEVICE int keys_start() const { return greater(0, first + lowest); }
    DEVICE int keys_end() const { return lesser(length, lesser(first + OWNED, a.queries) + highest); }
    DEVICE int queries_start() const { return greater(0, first - highest); }
    DEVICE int queries_end() const { return first < length ? lesser(a.queries, first + OWNED - lowest) : 0; }
    DEVICE i64 query_number(int query_head, int query) const {
        return (batch * a.heads + query_head) * a.queries + query;
    }
    DEVICE const T* own_rows(const T* tile) const { return tile + (strip - first) * PITCH; }

    DEVICE T* new_tile(int rows) {
        free_shared += rows * PITCH;
        return free_shared - rows * PITCH;
    }

    template <int ROWS>
    DEVICE void fill(T* tile, const Heads& from, int from_head, int start, int rows, int width) const {
        constexpr int AT_ONCE = ATTENTION_THREADS * N / WIDTH, COUNT = ROWS / AT_ONCE;
        int row = threadIdx.x / (WIDTH / N), column = threadIdx.x % (WIDTH / N) * N;
        const T* source = from.row<T>(batch, from_head, start + row) + column;
        T* target = tile + row * PITCH + column;
        i64 step = AT_ONCE * from.row_stride;
        if (start + ROWS <= rows && column + N <= width && is_aligned_for<Access<T>>(source) && step % N == 0) {
            // Without branches between them, the loads are all in flight at once.
            Words<Access<T>> held[COUNT];
            UNROLL for (int e = 0; e < COUNT; e++) held[e] = read_aligned<Words<Access<T>>>(source + e * step);
            UNROLL for (int e = 0; e < COUNT; e++) write_aligned(target + e * AT_ONCE * PITCH, held[e]);
            return;
        }
        ROLLED for (int e = 0; e < COUNT; e++) {
            int available = start + row + e * AT_ONCE < rows ? width - column : 0;
            write_aligned(target + e * AT_ONCE * PITCH, read_some(source + e * step, 0, available));
        }
    }

    // Stores the strip times `factors`, by way of this warp's rows of `tile`, so that the writes are whole vectors.
    DEVICE void store(Sums& sums, const f32 (&factors)[2], T* tile, const Heads& to, int rows, int width) const {
        T* own = tile + (strip - first) * PITCH;
        // If the block's rows met none of the other side, nothing has yet waited for the tile to be filled.
        __syncthreads();
        sums.for_each([&](f32 sum, int half, int column) {
            own[sums.row(half) * PITCH + column] = convert<T>(sum * factors[half]);
        });
        __syncwarp();
        ROLLED for (int e = threadIdx.x % 32 * N; e < 16 * WIDTH; e += 32 * N) {
            int row = e / WIDTH, column = e % WIDTH;
            if (strip + row >= rows) break;
            auto vector = read_aligned<Access<T>>(own + row * PITCH + column);
            write_some(to.row<T>(batch, head, strip + row) + column, 0, width - column, 1, vector);
        }
    }

    // Calls `f(element, query, key)` on this lane's part of the strip against the streamed rows from `start` on.
    template <bool OWNS_KEYS, class F> DEVICE void for_each_pair(Scores& scores, int start, F f) const {
        scores.for_each([&](f32& score, int half, int column) {
            int own = strip + scores.row(half), other = start + column;
            f(score, OWNS_KEYS ? other : own, OWNS_KEYS ? own : other);
        });
    }

    // The scaled and capped scores of the strip against the streamed rows.
    DEVICE Scores products(const T* owned, const T* streamed) const {
        Scores scores = dot_rows<T, WIDTH, STEP>(own_rows(owned), streamed);
        f32 scale = a.soft_cap ? f32(a.scale) / a.soft_cap : f32(a.scale);
        scores.for_each([&](f32& score, int, int) { score *= scale; });
        if (a.soft_cap) scores.for_each([&](f32& score, int, int) { score = a.soft_cap * tanh(score); });
        return scores;
    }

    // Adds the mask, and puts -inf where a key is hidden.
    template <bool OWNS_KEYS> DEVICE void hide(Scores& scores, int query_head, int start) const {
        if (a.mask.data) {
            for_each_pair<OWNS_KEYS>(scores, start, [&](f32& score, int query, int key) {
                i64 at = batch * a.mask.batch_stride + query_head * a.mask.head_stride +
                         lesser(query, a.queries - 1) * a.mask.row_stride +
                         lesser(key, a.keys - 1) * a.mask_column_stride;
                if (a.mask_type == MaskType::Bool) score = static_cast<u8*>(a.mask.data)[at] ? score : -infinity();
                else if (is_half<T> && a.mask_type == MaskType::F32) score += static_cast<f32*>(a.mask.data)[at];
                else score += convert<f32>(static_cast<T*>(a.mask.data)[at]);
            });
        }
        int first_query = OWNS_KEYS ? start : strip, last_query = OWNS_KEYS ? start + STEP - 1 : strip + 15;
        int first_key = OWNS_KEYS ? strip : start, last_key = OWNS_KEYS ? strip + 15 : start + STEP - 1;
        if (last_key >= length || last_key > first_query + highest || first_key < last_query + lowest) {
            for_each_pair<OWNS_KEYS>(scores, start, [&](f32& score, int query, int key) {
                if (key >= length || key > query + highest || key < query + lowest) score = -infinity();
            });
        }
    }

    // Fills `kept_bits`. A thread draws for one query and 32 keys, so that few words of the stream are made twice.
    template <bool OWNS_KEYS> DEVICE void draw_dropout(int query_head, int start) const {
        int row = threadIdx.x / 2, column = threadIdx.x % 2 * 32;
        if (!a.dropout.threshold || (OWNS_KEYS ? row : column) >= STEP) return;
        u64 position = query_number(query_head, (OWNS_KEYS ? start : first) + row) * a.keys;
        position += (OWNS_KEYS ? first : start) + column;
        u64 bits = 0;
        ROLLED for (int word = 0; word < 32 + int(position % 4); word += 4) {
            u64 block = a.dropout.first_block + (position + word) / 4;
            Access<u32> words = philox(block, a.dropout.stream, a.dropout.seed);
            UNROLL for (int e = 0; e < 4; e++) bits |= u64(words[e] >> 8 >= a.dropout.threshold) << (word + e);
        }
        kept_bits[threadIdx.x] = u32(bits >> position % 4);
    }

    template <bool OWNS_KEYS> DEVICE void drop(Scores& weights, int start) const {
        if (!a.dropout.threshold) return;
        for_each_pair<OWNS_KEYS>(weights, start, [&](f32& weight, int query, int key) {
            int row = query - (OWNS_KEYS ? start : first), column = key - (OWNS_KEYS ? first : start);
            weight *= kept_bits[2 * row + column / 32] >> column % 32 & 1 ? a.dropout.gain : 0;
        });
    }

    // Turns products into weights, and the gradients of the weights after dropout into those of the products.
    // `state(e)` is that of the query of this lane's element `e`.
    template <bool OWNS_KEYS, class F>
    DEVICE void differentiate(Scores& scores, Scores& grads, int query_head, int start, F state) const {
        drop<OWNS_KEYS>(grads, start);
        UNROLL for (int e = 0; e < STEP / 2; e++) grads.at[e / 4][e % 4] -= state(e).delta;
        if (a.soft_cap) {
            f32 inverse_cap = 1 / a.soft_cap;
            UNROLL for (int e = 0; e < STEP / 2; e++) {
                f32 saturation = scores.at[e / 4][e % 4] * inverse_cap;
                grads.at[e / 4][e % 4] *= 1 - saturation * saturation;
            }
        }
        hide<OWNS_KEYS>(scores, query_head, start);
        UNROLL for (int e = 0; e < STEP / 2; e++) {
            f32& score = scores.at[e / 4][e % 4];
            score = state(e).inverse_sum == 0 ? 0 : exponential(score - state(e).max) * state(e).inverse_sum;
            grads.at[e / 4][e % 4] *= score;
        }
    }

    DEVICE void forward() {
        T *queries = new_tile(OWNED), *keys = new_tile(STEP), *values = new_tile(STEP);
        fill<OWNED>(queries, a.query, head, first, a.queries, a.width);
        Sums output;
        f32 max[2] = {-infinity(), -infinity()}, sum[2] = {};
        // While every score so far is -inf, subtracting the maximum would give NaN.
        auto shift = [&](int half) { return max[half] == -infinity() ? 0 : max[half]; };

        ROLLED for (int start = keys_start(); start < keys_end(); start += STEP) {
            __syncthreads();
            fill<STEP>(keys, a.key, head / group_size(), start, length, a.width);
            fill<STEP>(values, a.value, head / group_size(), start, length, a.value_width);
            draw_dropout<false>(head, start);
            __syncthreads();
            if (strip >= a.queries) continue;
            Scores weights = products(queries, keys);
            hide<false>(weights, head, start);
            f32 decay[2] = {max[0], max[1]};
            weights.for_each([&](f32 score, int half, int) { max[half] = fmax(max[half], score); });
            UNROLL for (int half = 0; half < 2; half++) {
                max[half] = across_quad(max[half], [](f32 x, f32 y) { return fmax(x, y); });
                decay[half] = exponential(decay[half] - shift(half));
                sum[half] *= decay[half];
            }
            weights.for_each([&](f32& score, int half, int) { sum[half] += score = exponential(score - shift(half)); });
            output.for_each([&](f32& value, int half, int) { value *= decay[half]; });
            drop<false>(weights, start);
            add_weighted_rows(output, weights, values);
        }

        f32 inverse_sum[2];
        UNROLL for (int half = 0; half < 2; half++) {
            f32 total = across_quad(sum[half], [](f32 x, f32 y) { return x + y; });
            inverse_sum[half] = total == 0 ? 0 : 1 / total;
            int query = strip + output.row(half);
            if (!a.statistics || query >= a.queries || threadIdx.x % 4 != 0) continue;
            a.statistics[2 * query_number(head, query)] = shift(half);
            a.statistics[2 * query_number(head, query) + 1] = inverse_sum[half];
        }
        store(output, inverse_sum, queries, a.output, a.queries, a.value_width);
    }

    // Also leaves it in `a.states`. The whole warp must call it.
    DEVICE QueryState query_state(int query) const {
        f32 delta = 0;
        ROLLED for (int column = threadIdx.x % 4 * N; query < a.queries && column < a.value_width; column += 4 * N) {
            auto read = [&](const Heads& from) {
                return read_some<T>(from.row<T>(batch, head, query) + column, 0, a.value_width - column);
            };
            Access<T> output = read(a.output), grad = read(a.grad);
            UNROLL for (int e = 0; e < N; e++) delta += convert<f32>(output[e]) * convert<f32>(grad[e]);
        }
        delta = across_quad(delta, [](f32 x, f32 y) { return x + y; });
        if (query >= a.queries) return {};
        i64 number = query_number(head, query);
        QueryState state{a.statistics[2 * number], a.statistics[2 * number + 1], delta};
        if (threadIdx.x % 4 == 0) a.states[number] = state;
        return state;
    }

    DEVICE void backward_queries() {
        T *queries = new_tile(OWNED), *grads = new_tile(OWNED), *keys = new_tile(STEP), *values = new_tile(STEP);
        fill<OWNED>(queries, a.query, head, first, a.queries, a.width);
        fill<OWNED>(grads, a.grad, head, first, a.queries, a.value_width);
        Sums query_grad;
        QueryState states[2] = {query_state(strip + Sums::row(0)), query_state(strip + Sums::row(1))};

        ROLLED for (int start = keys_start(); start < keys_end(); start += STEP) {
            __syncthreads();
            fill<STEP>(keys, a.key, head / group_size(), start, length, a.width);
            fill<STEP>(values, a.value, head / group_size(), start, length, a.value_width);
            draw_dropout<false>(head, start);
            __syncthreads();
            if (strip >= a.queries) continue;
            Scores weights = products(queries, keys);
            Scores score_grads = dot_rows<T, WIDTH, STEP>(own_rows(grads), values);
            differentiate<false>(weights, score_grads, head, start, [&](int e) { return states[e % 4 / 2]; });
            add_weighted_rows(query_grad, score_grads, keys);
        }
        store(query_grad, {f32(a.scale), f32(a.scale)}, queries, a.query_grad, a.queries, a.width);
    }

    DEVICE void backward_keys() {
        T *keys = new_tile(OWNED), *values = new_tile(OWNED), *queries = new_tile(STEP), *grads = new_tile(STEP);
        QueryState* states = reinterpret_cast<QueryState*>(free_shared);
        fill<OWNED>(keys, a.key, head, first, length, a.width);
        fill<OWNED>(values, a.value, head, first, length, a.value_width);
        Sums key_grad, value_grad;

        ROLLED for (int query_head = head * group_size(); query_head < (head + 1) * group_size(); query_head++) {
            ROLLED for (int start = queries_start(); start < queries_end(); start += STEP) {
                __syncthreads();
                fill<STEP>(queries, a.query, query_head, start, a.queries, a.width);
                fill<STEP>(grads, a.grad, query_head, start, a.queries, a.value_width);
                if (int query = start + threadIdx.x; threadIdx.x < STEP) {
                    states[threadIdx.x] = query < a.queries ? a.states[query_number(query_head, query)] : QueryState{};
                }
                draw_dropout<true>(query_head, start);
                __syncthreads();
                if (strip >= length) continue;
                Scores weights = products(keys, queries);
                Scores score_grads = dot_rows<T, WIDTH, STEP>(own_rows(values), grads);
                auto state = [&](int e) -> const QueryState& { return states[Scores::column(e / 4, e % 2)]; };
                differentiate<true>(weights, score_grads, query_head, start, state);
                drop<true>(weights, start);
                add_weighted_rows(value_grad, weights, grads);
                add_weighted_rows(key_grad, score_grads, queries);
            }
        }
        store(key_grad, {f32(a.scale), f32(a.scale)}, keys, a.key_grad, a.keys, a.width);
        store(value_grad, {1, 1}, values, a.value_grad, a.keys, a.value_width);
    }
};

#define ATTENTION_PASS(pass, owns_keys, T, WIDTH)                                                \
    KERNEL(attention_##pass##_##WIDTH##_##T, ATTENTION_THREADS, ARGUMENTS(AttentionArguments)) { \
        Attention<T, WIDTH>(a, owns_keys).pass();                                                \
    }
#define ATTENTION(T, WIDTH)                           \
    ATTENTION_PASS(forward, false, T, WIDTH)          \
    ATTENTION_PASS(backward_queries, false, T, WIDTH) \
    ATTENTION_PASS(backward_keys, true, T, WIDTH)
