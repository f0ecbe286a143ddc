// How a kernel reports a value that has no answer. The host looks after its next wait.
#pragma once

#include "element.cuh"

enum class FaultKind : u32 { None, SignedIndex, UnsignedIndex, ZeroDivisor };

struct Fault {
    FaultKind kind;
    u32 site;
    i64 index, size;
};

struct FaultFlag {
    // In device memory, where atomics are dependable: the first thread to set it writes the report.
    u32* claim;
    // In mapped host memory, so that looking costs no transfer.
    volatile Fault* report;
    u64 site;

    DEVICE void raise(FaultKind kind, i64 index = 0, i64 size = 0) const {
        if (atomicCAS(claim, 0u, 1u) != 0) return;
        report->site = u32(site);
        report->index = index;
        report->size = size;
        __threadfence_system();
        report->kind = kind;
    }
};
