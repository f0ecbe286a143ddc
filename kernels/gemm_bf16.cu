// The product of bf16 matrices on tensor cores. Needs sm_80.
#include "tensor_gemm.cuh"

TENSOR_GEMMS(bf16, __nv_bfloat16)
