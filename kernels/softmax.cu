// Softmax and log-softmax, their gradients, and the statistics that cross entropy needs.
#include "row.cuh"

struct SoftmaxArguments {
    Rows rows;
    const void* input;
    // If null, only the statistics are wanted.
    void* output;
    void *max, *log_sum;
    u64 log;
};

template <class T> DEVICE void softmax(const SoftmaxArguments& a) {
    using C = Wide<T>;
    Row<T> row(a.rows, a.input);
    const C lowest = -infinity();
    // While every value so far is -inf, subtracting the maximum would make NaN of a row that has an answer.
    auto shift = [&](C max) { return max == lowest ? 0 : max; };

    // `fmax` passes over a NaN, which then reaches the sum.
    C max = lowest, sum = 0;
    row.for_each([&](i64 column) {
        auto x = row.read(a.input, column, lowest);
        C before = max;
        UNROLL for (int e = 0; e < row.N; e++) max = fmax(max, x[e]);
        sum *= exp(before - shift(max));
        UNROLL for (int e = 0; e < row.N; e++) sum += exp(x[e] - shift(max));
    });
    C own_max = max;
    max = across_team(max, [](C x, C y) { return fmax(x, y); });
    sum = team_sum(sum * exp(own_max - max));

    C log_sum = log(sum), inverse_sum = 1 / sum;
    if (!a.output) {
        if (!row.leads()) return;
        static_cast<C*>(a.max)[row.number] = max;
        static_cast<C*>(a.log_sum)[row.number] = log_sum;
        return;
    }
    row.for_each([&](i64 column) {
        auto x = row.read(a.input, column);
        row.write(a.output, column, [&](int e) {
            return a.log ? x[e] - max - log_sum : exp(x[e] - max) * inverse_sum;
        });
    });
}

struct SoftmaxBackwardArguments {
    Rows rows;
    const void *output, *grad;
    void* result;
    u64 log;
};

template <class T> DEVICE void softmax_backward(const SoftmaxBackwardArguments& a) {
    Row<T> row(a.rows, a.output);
    Wide<T> sum = 0;
    row.for_each([&](i64 column) {
        auto y = row.read(a.output, column), grad = row.read(a.grad, column);
        UNROLL for (int e = 0; e < row.N; e++) sum += a.log ? grad[e] : grad[e] * y[e];
    });
    sum = team_sum(sum);
    row.for_each([&](i64 column) {
        auto y = row.read(a.output, column), grad = row.read(a.grad, column);
        row.write(a.result, column, [&](int e) { return a.log ? grad[e] - exp(y[e]) * sum : y[e] * (grad[e] - sum); });
    });
}

#define SOFTMAX(T)                                                                             \
    KERNEL(softmax_##T, RESIDENT(2, MAX_TEAM), ARGUMENTS(SoftmaxArguments)) { softmax<T>(a); } \
    KERNEL(softmax_backward_##T, RESIDENT(2, MAX_TEAM), ARGUMENTS(SoftmaxBackwardArguments)) { softmax_backward<T>(a); }
FOR_EACH_FLOAT(SOFTMAX)
