// Attention in f16 on tensor cores. Needs sm_80.
#include "attention.cuh"

ATTENTION(f16, 64)
ATTENTION(f16, 128)
