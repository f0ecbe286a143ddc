// Elementwise programs of the class u64, stored or reduced. A module of its own, so that it is compiled only if used.
#include "reduce.cuh"

KERNEL(map_u64, 256, ARGUMENTS(Interpreter)) { map<u64>(a); }
KERNEL(reduce_u64, 256, ARGUMENTS(ReduceArguments)) { reduce<u64>(a); }
