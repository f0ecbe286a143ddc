// Runs a grid on the calling thread, with a fiber for each CUDA thread.
//
// A warp runs as far ahead of the others as the barriers let it, and the order of blocks, warps and lanes keeps
// changing, so that a missing barrier reads poison or a stale value.
#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <vector>

#include "runtime.h"

#ifndef __x86_64__
#error "the emulator's context switch is written for x86-64"
#endif

Dim3 threadIdx, blockIdx, blockDim, gridDim;

// `swapcontext` makes a system call, and is a hundred times slower.
extern "C" __attribute__((visibility("hidden"))) void switch_stack(void** save, void* resume);
asm(R"(
    .pushsection .text
switch_stack:
    push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
    mov %rsp, (%rdi)
    mov %rsi, %rsp
    pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
    pop %rax
    jmp *%rax
    .popsection
)");

namespace emulator {
namespace {

constexpr size_t STACK_BYTES = 64 << 10, MAX_SHARED_BYTES = 256 << 10;

enum State { READY, AT_WARP_BARRIER, AT_BLOCK_BARRIER, FINISHED };

struct Fiber {
    Dim3 index;
    State state;
    char* stack;
    void* stack_pointer;
    unsigned boards_used;
};

struct Warp {
    Fiber lanes[32];
    int size;
    alignas(16) Board boards[2];
};

struct Block {
    Dim3 index;
    std::vector<Warp> warps;
};

const Launch* launch;
void* const* parameters;
Warp* warp;
Fiber* fiber;
void* scheduler_stack_pointer;
std::vector<char*> spare_stacks;
unsigned long blocks_started, launches;
char* dynamic_shared_bytes;

void pause(State state) {
    fiber->state = state;
    switch_stack(&fiber->stack_pointer, scheduler_stack_pointer);
}

void fiber_main() {
    launch->kernel->run(parameters);
    pause(FINISHED);
}

char* take_stack() {
    if (spare_stacks.empty()) {
        // Tops at different offsets keep the stacks from competing for the same few cache sets.
        static size_t made;
        return map_guarded(STACK_BYTES) + STACK_BYTES - made++ % 64 * 192;
    }
    char* top = spare_stacks.back();
    spare_stacks.pop_back();
    return top;
}

void resume(Fiber& next) {
    fiber = &next;
    threadIdx = next.index;
    if (!next.stack) {
        // Six saved registers, the address to jump to, and a slot that aligns the stack as a call would.
        next.stack = take_stack();
        void** frame = reinterpret_cast<void**>(next.stack) - 8;
        frame[6] = reinterpret_cast<void*>(fiber_main);
        next.stack_pointer = frame;
    }
    switch_stack(&scheduler_stack_pointer, next.stack_pointer);
    if (next.state == FINISHED) spare_stacks.push_back(next.stack);
}

// Runs until the warp can go no further on its own, and adds the state of each lane to `counts`.
void advance(Warp& next, bool backwards, int (&counts)[4]) {
    warp = &next;
    for (;;) {
        int waiting = 0, spinning = 0;
        for (int i = 0; i < next.size; i++) {
            Fiber& lane = next.lanes[backwards ? next.size - 1 - i : i];
            if (lane.state == READY) resume(lane);
            waiting += lane.state == AT_WARP_BARRIER;
            spinning += lane.state == READY;
        }
        if (waiting == 0 || spinning > 0) break;
        if (waiting != 32) fail("only part of a warp reached an operation that needs all 32 lanes");
        for (Fiber& lane : next.lanes) lane.state = READY;
    }
    for (int i = 0; i < next.size; i++) counts[next.lanes[i].state]++;
}

// Runs up to the next barrier, and returns whether there is more to do.
bool advance(Block& block, bool backwards) {
    blockIdx = block.index;
    int counts[4] = {};
    for (size_t i = 0; i < block.warps.size(); i++) {
        advance(block.warps[backwards ? block.warps.size() - 1 - i : i], backwards, counts);
    }
    if (counts[READY] > 0) return true;
    if (counts[AT_BLOCK_BARRIER] == 0) return false;
    if (counts[FINISHED] > 0) fail("only part of a block reached __syncthreads");
    for (Warp& each : block.warps) {
        for (Fiber& lane : each.lanes) lane.state = READY;
    }
    return true;
}

size_t volume(Dim3 size) { return size_t(size.x) * size.y * size.z; }

void start(Block& block, size_t number) {
    size_t row = number / gridDim.x;
    block.index = {unsigned(number % gridDim.x), unsigned(row % gridDim.y), unsigned(row / gridDim.y)};
    block.warps.resize((volume(blockDim) + 31) / 32);
    unsigned thread = 0;
    for (unsigned z = 0; z < blockDim.z; z++) {
        for (unsigned y = 0; y < blockDim.y; y++) {
            for (unsigned x = 0; x < blockDim.x; x++, thread++) {
                block.warps[thread / 32].lanes[thread % 32] = {{x, y, z}, READY, nullptr, nullptr, 0};
                block.warps[thread / 32].size = thread % 32 + 1;
            }
        }
    }
    blocks_started++;
}

void refuse_if_cooperative() {
    if (launch->cooperative) fail("shared memory is not emulated in a cooperative launch");
}

}  // namespace

void fail(const char* what) {
    fprintf(stderr, "CUDA emulator: %s (last kernel: %s)\n", what, launch ? launch->kernel->name : "none");
    abort();
}

void sync_block() { pause(AT_BLOCK_BARRIER); }
void sync_warp() { pause(AT_WARP_BARRIER); }
void yield() { pause(READY); }
int lane() { return int(fiber - warp->lanes); }
Board& next_board() { return warp->boards[fiber->boards_used++ % 2]; }

char* SharedRegion::get() {
    if (block == blocks_started) return data;
    refuse_if_cooperative();
    if (!data) data = map_guarded(bytes);
    block = blocks_started;
    return static_cast<char*>(memset(data, 0xff, bytes));
}

char* dynamic_shared() {
    refuse_if_cooperative();
    return dynamic_shared_bytes;
}

void run_grid(const Launch& next, void* const* next_parameters) {
    static Launch last;
    static char* shared_end = map_guarded(MAX_SHARED_BYTES) + MAX_SHARED_BYTES;
    launch = &(last = next);
    parameters = next_parameters;
    gridDim = next.grid;
    blockDim = next.block;
    dynamic_shared_bytes = shared_end - (next.shared_bytes + 15) / 16 * 16;

    size_t count = volume(gridDim), together = next.cooperative ? count : 1;
    std::vector<Block> resident(together);
    launches++;
    for (size_t first = 0; first < count; first += together) {
        for (size_t i = 0; i < together; i++) start(resident[i], launches & 2 ? count - 1 - first - i : first + i);
        memset(dynamic_shared_bytes, 0xff, next.shared_bytes);
        for (bool more = true; more;) {
            more = false;
            for (Block& block : resident) more |= advance(block, (launches + first) & 1);
        }
    }
}

float f16_to_float(unsigned short bits) {
    static const std::vector<float> table = [] {
        std::vector<float> values(1 << 16);
        for (unsigned i = 0; i < values.size(); i++) {
            _Float16 half;
            memcpy(&half, &i, 2);
            values[i] = half;
        }
        return values;
    }();
    return table[bits];
}

}  // namespace emulator
