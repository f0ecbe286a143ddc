// Attention in f32.
#include "attention.cuh"

ATTENTION(f32, 64)
ATTENTION(f32, 128)
