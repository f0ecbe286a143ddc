// Max and average pooling. A thread has one output going forward, and one input going back.
#include "window.cuh"

struct PoolArguments {
    Window window;
    // The input and the output going forward; the output's gradient and the input's going back.
    const void* source;
    void* target;
    i32* winners;
    u64 count_padding;
};

template <class T> DEVICE Wide<T> read_source(const PoolArguments& a, i64 index) {
    return convert<Wide<T>>(static_cast<const T*>(a.source)[index]);
}

template <class T> DEVICE void max_pool(const PoolArguments& a) {
    Point output = a.window.output_point(thread_index());
    if (output.plane >= a.window.planes) return;
    Wide<T> best = -infinity();
    int winner = -1;
    a.window.for_each_tap(output, [&](int, int input) {
        if (input < 0) return;
        Wide<T> value = read_source<T>(a, output.plane * a.window.inputs + input);
        if (winner < 0 || value > best || (value != value && best == best)) best = value, winner = input;
    });
    static_cast<T*>(a.target)[thread_index()] = convert<T>(best);
    if (a.winners) a.winners[thread_index()] = greater(winner, 0);
}

template <class T> DEVICE void max_pool_backward(const PoolArguments& a) {
    Point input = a.window.input_point(thread_index());
    if (input.plane >= a.window.planes) return;
    Wide<T> sum = 0;
    a.window.for_each_window(input, [&](int, const Point& output) {
        i64 index = input.plane * a.window.outputs + output.index;
        if (a.winners[index] == input.index) sum += read_source<T>(a, index);
    });
    static_cast<T*>(a.target)[thread_index()] = convert<T>(sum);
}

DEVICE int divisor(const PoolArguments& a, const Point& output) {
    auto counted = [&](const Axis& axis, int position) {
        int start = axis.input_at(position, 0), end = start + axis.size;
        if (a.count_padding) return lesser(end, axis.input + axis.after) - start;
        return greater(0, lesser(end, axis.input) - greater(start, 0));
    };
    return counted(a.window.d, output.d) * counted(a.window.h, output.h) * counted(a.window.w, output.w);
}

template <class T> DEVICE void avg_pool(const PoolArguments& a) {
    Point output = a.window.output_point(thread_index());
    if (output.plane >= a.window.planes) return;
    Wide<T> sum = 0;
    a.window.for_each_tap(output, [&](int, int input) {
        if (input >= 0) sum += read_source<T>(a, output.plane * a.window.inputs + input);
    });
    static_cast<T*>(a.target)[thread_index()] = convert<T>(sum / divisor(a, output));
}

template <class T> DEVICE void avg_pool_backward(const PoolArguments& a) {
    Point input = a.window.input_point(thread_index());
    if (input.plane >= a.window.planes) return;
    Wide<T> sum = 0;
    a.window.for_each_window(input, [&](int, const Point& output) {
        sum += read_source<T>(a, input.plane * a.window.outputs + output.index) / divisor(a, output);
    });
    static_cast<T*>(a.target)[thread_index()] = convert<T>(sum);
}

#define POOL(name, T) KERNEL(name##_##T, 256, ARGUMENTS(PoolArguments)) { name<T>(a); }
#define POOLS(T) POOL(max_pool, T) POOL(max_pool_backward, T) POOL(avg_pool, T) POOL(avg_pool_backward, T)
FOR_EACH_FLOAT(POOLS)
