// The product of f16 matrices on tensor cores.
#include "tensor_gemm.cuh"

TENSOR_GEMMS(f16, __half)
