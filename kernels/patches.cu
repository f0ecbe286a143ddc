// Turns a convolution into a matrix product: images to columns of patches, and gradients of patches back to images.
#include "window.cuh"

struct PatchArguments {
    // Its planes are `[samples, channels]`.
    Window window;
    void* images;
    // `[samples, channels * taps, outputs]`, with these strides in elements for the first two.
    void* patches;
    i64 channels, sample_stride, row_stride;

    DEVICE i64 first_row(i64 plane) const {
        i64 channel = take_digit(plane, channels);
        return plane * sample_stride + channel * window.taps * row_stride;
    }
};

template <class T> DEVICE void unfold(const PatchArguments& a) {
    Point output = a.window.output_point(thread_index());
    if (output.plane >= a.window.planes) return;
    const T* image = static_cast<const T*>(a.images) + output.plane * a.window.inputs;
    T* column = static_cast<T*>(a.patches) + a.first_row(output.plane) + output.index;
    a.window.for_each_tap(output, [&](int tap, int input) {
        column[tap * a.row_stride] = input < 0 ? T{} : image[input];
    });
}

// These patches are widened, so that a gradient is rounded once.
template <class T> DEVICE void fold(const PatchArguments& a) {
    Point input = a.window.input_point(thread_index());
    if (input.plane >= a.window.planes) return;
    const Wide<T>* rows = static_cast<const Wide<T>*>(a.patches) + a.first_row(input.plane);
    Wide<T> sum = 0;
    a.window.for_each_window(input, [&](int tap, const Point& output) {
        sum += rows[tap * a.row_stride + output.index];
    });
    static_cast<T*>(a.images)[thread_index()] = convert<T>(sum);
}

#define PATCHES(T)                                                       \
    KERNEL(unfold_##T, 256, ARGUMENTS(PatchArguments)) { unfold<T>(a); } \
    KERNEL(fold_##T, 256, ARGUMENTS(PatchArguments)) { fold<T>(a); }
FOR_EACH_FLOAT(PATCHES)
