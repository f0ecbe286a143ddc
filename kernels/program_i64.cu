// Elementwise programs of the class i64, stored or reduced. A module of its own, so that it is compiled only if used.
#include "reduce.cuh"

KERNEL(map_i64, 256, ARGUMENTS(Interpreter)) { map<i64>(a); }
KERNEL(reduce_i64, 256, ARGUMENTS(ReduceArguments)) { reduce<i64>(a); }
