// Elementwise programs of the class f64, stored or reduced. A module of its own, so that it is compiled only if used.
#include "reduce.cuh"

KERNEL(map_f64, 256, ARGUMENTS(Interpreter)) { map<f64>(a); }
KERNEL(reduce_f64, 256, ARGUMENTS(ReduceArguments)) { reduce<f64>(a); }
