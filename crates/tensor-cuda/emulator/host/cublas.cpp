// A stand-in for the one cuBLAS product that the backend calls, by the letter of its documentation: column-major.
#include <element.cuh>

#include "runtime.h"

namespace {

using emulator::current_device;

// The values of `cublasStatus_t`, `cudaDataType_t` and `cublasComputeType_t`.
enum Status { SUCCESS = 0, NOT_INITIALIZED = 1, INVALID_VALUE = 7, NOT_SUPPORTED = 15 };
enum Type { R_32F = 0, R_64F = 1, R_16F = 2, R_16BF = 14 };
enum Compute { COMPUTE_32F = 68, COMPUTE_64F = 70, COMPUTE_32F_FAST_TF32 = 77 };

struct Handle {
    emulator::Device* device;
    emulator::Stream* stream = nullptr;
};

struct Matrices {
    char* data;
    Type type;
    i64 leading, batch_stride;
    bool transposed;

    DType dtype() const {
        return type == R_32F ? DType::F32 : type == R_64F ? DType::F64 : type == R_16F ? DType::F16 : DType::BF16;
    }

    int width() const { return type == R_64F ? 8 : type == R_32F ? 4 : 2; }

    char* at(i64 batch, i64 row, i64 column) const {
        return data + (batch * batch_stride + (transposed ? column + row * leading : row + column * leading)) * width();
    }

    bool hold(int batches, int rows, int columns) const {
        if (leading < std::max(1, transposed ? columns : rows)) return false;
        return emulator::is_allocated(data, at(batches - 1, rows - 1, columns - 1) + width() - data, current_device);
    }
};

template <class C> struct Product {
    Matrices a, b, c;
    int batches, m, n, k;
    C alpha, beta;
    bool tf32;

    // TF32 keeps ten bits of the fraction.
    C read(const Matrices& from, int batch, int row, int column) const {
        C value = load_as<C>(from.at(batch, row, column), from.dtype());
        return tf32 ? reinterpret<f32>(reinterpret<u32>(f32(value)) & ~0x1fffu) : value;
    }

    void operator()() const {
        for (int batch = 0; batch < batches; batch++) {
            for (i64 element = 0; element < i64(m) * n; element++) {
                int i = element % m, j = element / m;
                double sum = 0;
                for (int l = 0; l < k && alpha != 0; l++) sum += read(a, batch, i, l) * read(b, batch, l, j);
                C before = beta == 0 ? 0 : beta * load_as<C>(c.at(batch, i, j), c.dtype());
                store_as<C>(c.at(batch, i, j), c.dtype(), alpha * C(sum) + before);
            }
        }
    }
};

}  // namespace

extern "C" {

Status cublasCreate_v2(Handle** handle) {
    if (!current_device) return NOT_INITIALIZED;
    *handle = new Handle{current_device};
    return SUCCESS;
}

Status cublasDestroy_v2(Handle* handle) { return delete handle, SUCCESS; }
Status cublasGetVersion_v2(Handle*, int* version) { return *version = 120000, SUCCESS; }
Status cublasSetStream_v2(Handle* handle, emulator::Stream* stream) { return handle->stream = stream, SUCCESS; }

Status cublasSetMathMode(Handle*, int mode) {
    constexpr int DISALLOW_REDUCED_PRECISION_REDUCTION = 16;
    return (mode & ~DISALLOW_REDUCED_PRECISION_REDUCTION) <= 3 ? SUCCESS : INVALID_VALUE;
}

Status cublasGemmStridedBatchedEx(Handle* handle, int transpose_a, int transpose_b, int m, int n, int k,
                                  const void* alpha, char* a_data, Type a_type, int lda, i64 a_stride, char* b_data,
                                  Type b_type, int ldb, i64 b_stride, const void* beta, char* c_data, Type c_type,
                                  int ldc, i64 c_stride, int batches, Compute compute, int /* algorithm */) {
    std::lock_guard guard(emulator::driver_lock);
    if (handle->device != current_device || !handle->stream) return NOT_INITIALIZED;
    Matrices a{a_data, a_type, lda, a_stride, transpose_a != 0}, b{b_data, b_type, ldb, b_stride, transpose_b != 0};
    Matrices c{c_data, c_type, ldc, c_stride, false};
    if (!a.hold(batches, m, k) || !b.hold(batches, k, n) || !c.hold(batches, m, n)) return INVALID_VALUE;

    bool types_fit = compute == COMPUTE_32F ? a_type != R_64F && (c_type == a_type || c_type == R_32F)
                                            : a_type == (compute == COMPUTE_64F ? R_64F : R_32F) && c_type == a_type;
    if (a_type != b_type || !types_fit || (a_type == R_16BF && current_device->capability < 80)) return NOT_SUPPORTED;

    auto submit = [&](auto type) {
        using C = decltype(type);
        C factors[2] = {*static_cast<const C*>(alpha), *static_cast<const C*>(beta)};
        handle->stream->queue->submit(
            Product<C>{a, b, c, batches, m, n, k, factors[0], factors[1], compute == COMPUTE_32F_FAST_TF32});
    };
    compute == COMPUTE_64F ? submit(f64{}) : submit(f32{});
    return SUCCESS;
}

}  // extern "C"
