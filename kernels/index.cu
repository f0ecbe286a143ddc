// Gather and scatter along one dimension. An index out of range raises a fault, and nothing is accessed for it.
#include "fault.cuh"
#include "walk.cuh"

// An operand whose stride along the indexed dimension is kept out of the walk.
struct Line {
    Operand start;
    i64 stride;
};

template <class T> DEVICE T& element(char* line, const Line& operand, i64 along) {
    return *reinterpret_cast<T*>(line + along * operand.stride);
}

DEVICE FaultKind index_fault(DType dtype) {
    return dtype == DType::U64 ? FaultKind::UnsignedIndex : FaultKind::SignedIndex;
}

struct GatherArguments {
    Walk walk;
    Operand output, index;
    Line source;
    i64 size;
    FaultFlag fault;
};

KERNEL(gather, 256, ARGUMENTS(GatherArguments)) {
    if (thread_index() >= a.walk.count) return;
    Position position = a.walk.locate(thread_index());
    i64 index = load_as<i64>(a.index.at(position), a.index.dtype);
    if (u64(index) >= u64(a.size)) return a.fault.raise(index_fault(a.index.dtype), index, a.size);
    move_bytes(a.output.at(position), a.source.start.at(position) + index * a.source.stride, a.output.width);
}

// Scatter uses no atomics, whose order would change from run to run. The host sorts the indices of each line, so equal
// ones form a run, and one thread combines each run.
struct ScatterArguments {
    Walk walk;
    // Its "address" is the position along the indexed dimension.
    Operand rank;
    Line target, source;
    // The sorted keys of the indices (see order.cu), and where each was.
    Line keys, origins;
    // The sum of each stretch of sorted values that has a single index.
    Line stretch_sums;
    i64 length, size;
    DType index_dtype;
    u32 clip;
    FaultFlag fault;
};

// A popular index, such as a padding token, would otherwise leave one thread a very long run.
constexpr i64 STRETCH = 64;

// A thread's line of a scatter, and its rank among the sorted indices.
struct Sorted {
    const ScatterArguments& a;
    Position position;
    i64 rank;
    char *keys, *origins, *source;

    DEVICE explicit Sorted(const ScatterArguments& arguments)
        : a(arguments),
          position(a.walk.locate(thread_index())),
          rank(reinterpret_cast<i64>(a.rank.at(position))),
          keys(a.keys.start.at(position)),
          origins(a.origins.start.at(position)),
          source(a.source.start.at(position)) {}

    DEVICE i64 index(i64 at) const {
        bool is_signed = a.index_dtype != DType::U64;
        i64 index = element<u64>(keys, a.keys, at) ^ u64(is_signed) << 63;
        if (!a.clip || u64(index) < u64(a.size)) return index;
        return is_signed && index < 0 ? 0 : a.size - 1;
    }

    DEVICE const char* value(i64 at) const { return source + element<i64>(origins, a.origins, at) * a.source.stride; }

    // Where this thread's value goes, if its neighbour has another index and its own is in range. Otherwise null.
    DEVICE char* target_unless_shared_with(i64 neighbour) const {
        i64 own = index(rank);
        if (neighbour >= 0 && neighbour < a.length && index(neighbour) == own) return nullptr;
        if (u64(own) < u64(a.size)) return a.target.start.at(position) + own * a.target.stride;
        a.fault.raise(index_fault(a.index_dtype), own, a.size);
        return nullptr;
    }
};

KERNEL(scatter_assign, 256, ARGUMENTS(ScatterArguments)) {
    if (thread_index() >= a.walk.count) return;
    Sorted line(a);
    char* target = line.target_unless_shared_with(line.rank + 1);
    if (target) move_bytes(target, line.value(line.rank), a.target.start.width);
}

// Here a rank counts stretches.
template <class C> DEVICE void sum_stretches(const ScatterArguments& a) {
    if (thread_index() >= a.walk.count) return;
    Sorted line(a);
    i64 first = line.rank * STRETCH;
    if (line.index(first) != line.index(first + STRETCH - 1)) return;
    C sum = 0;
    ROLLED for (i64 at = first; at < first + STRETCH; at++) sum += load_as<C>(line.value(at), a.source.start.dtype);
    element<C>(a.stretch_sums.start.at(line.position), a.stretch_sums, line.rank) = sum;
}

template <class C> DEVICE void scatter_add(const ScatterArguments& a) {
    if (thread_index() >= a.walk.count) return;
    Sorted line(a);
    char* target = line.target_unless_shared_with(line.rank - 1);
    if (!target) return;
    DType dtype = a.target.start.dtype;
    C sum = 0;
    for (i64 at = line.rank, own = line.index(at); at < a.length && line.index(at) == own;) {
        if (at % STRETCH == 0 && at + STRETCH <= a.length && line.index(at + STRETCH - 1) == own) {
            sum += element<C>(a.stretch_sums.start.at(line.position), a.stretch_sums, at / STRETCH);
            at += STRETCH;
        } else {
            sum += load_as<C>(line.value(at++), dtype);
        }
    }
    store_as(target, dtype, load_as<C>(target, dtype) + sum);
}

#define SCATTER_ADD(C)                                                                   \
    KERNEL(sum_stretches_##C, 256, ARGUMENTS(ScatterArguments)) { sum_stretches<C>(a); } \
    KERNEL(scatter_add_##C, 256, ARGUMENTS(ScatterArguments)) { scatter_add<C>(a); }
SCATTER_ADD(f32) SCATTER_ADD(f64) SCATTER_ADD(u64)
