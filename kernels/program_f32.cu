// Elementwise programs of the class f32, stored or reduced. A module of its own, so that it is compiled only if used.
#include "reduce.cuh"

KERNEL(map_f32, 256, ARGUMENTS(Interpreter)) { map<f32>(a); }
KERNEL(reduce_f32, 256, ARGUMENTS(ReduceArguments)) { reduce<f32>(a); }
