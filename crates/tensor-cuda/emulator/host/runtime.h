// What the parts of the stand-in libraries share: devices, guarded memory, streams, and running a grid.
#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <mutex>

#include "emulator.h"

namespace emulator {

// The values of `CUresult`.
enum Result {
    SUCCESS = 0,
    INVALID_VALUE = 1,
    OUT_OF_MEMORY = 2,
    NOT_INITIALIZED = 3,
    INVALID_DEVICE = 101,
    INVALID_CONTEXT = 201,
    INVALID_PTX = 218,
    INVALID_HANDLE = 400,
    NOT_FOUND = 500,
    NOT_READY = 600,
    LAUNCH_OUT_OF_RESOURCES = 701,
    COOPERATIVE_LAUNCH_TOO_LARGE = 720,
};

// A device and its primary context.
struct Device {
    const char* name;
    int capability, max_shared_bytes;
    size_t memory, used = 0;
};

extern std::mutex driver_lock;
extern thread_local Device* current_device;

// Starts an entry point that needs a context.
#define ENTER                                     \
    std::lock_guard guard(emulator::driver_lock); \
    if (!emulator::current_device) return emulator::INVALID_CONTEXT

// Work runs as late as the API allows, so that a missing wait shows as a wrong result.
struct Queue {
    Device* device;
    std::deque<std::function<void()>> work;
    unsigned long submitted = 0, finished = 0;

    void submit(std::function<void()> task);
    void run_until(unsigned long count);
};

// What a `CUstream` points to. Events keep the queue alive after the stream is destroyed.
struct Stream {
    std::shared_ptr<Queue> queue;
};

// `bytes` of memory that end at a page which faults on any access.
char* map_guarded(size_t bytes);

// Whether the range lies within one allocation of this device, or of pinned memory if `device` is null.
bool is_allocated(const void* address, size_t bytes, const Device* device);

struct Launch {
    const Kernel* kernel;
    Dim3 grid, block;
    size_t shared_bytes;
    bool cooperative;
};

void run_grid(const Launch& launch, void* const* parameters);

}  // namespace emulator
