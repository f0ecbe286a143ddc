// What the kernels see of the emulator: their registration, the running thread, barriers and shared memory.
#pragma once

#include <cstddef>

struct Dim3 {
    unsigned x, y, z;
};

// Those of the running thread. The driver's lock lets only one run at a time.
extern Dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace emulator {

struct Kernel {
    const char* name;
    unsigned max_threads;
    // The size of each parameter, then 0.
    const size_t* parameter_sizes;
    void (*run)(void* const* parameters);
};

bool register_kernel(const Kernel& kernel);

// Reports what would be undefined on a GPU, and ends the process.
[[noreturn]] void fail(const char* what);

void sync_block();
void sync_warp();
void yield();
int lane();

// Room for each lane of the running warp to post up to 64 bytes. Two boards alternate, so one barrier per use suffices.
using Board = unsigned char[32][64];
Board& next_board();

// Memory that ends at a guard page and is poisoned anew for each block.
struct SharedRegion {
    size_t bytes;
    char* data = nullptr;
    unsigned long block = 0;

    char* get();
};

char* dynamic_shared();
float f16_to_float(unsigned short bits);

}  // namespace emulator
