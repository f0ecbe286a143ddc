// Attention in bf16 on tensor cores. Needs sm_80.
#include "attention.cuh"

ATTENTION(bf16, 64)
ATTENTION(bf16, 128)
