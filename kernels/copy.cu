// Copies between layouts, bit for bit.
#include "walk.cuh"

struct CopyArguments {
    Walk walk;
    Operand target, source;
};

KERNEL(copy_strided, 256, ARGUMENTS(CopyArguments)) {
    i64 index = thread_index();
    if (index >= a.walk.count) return;
    Position position = a.walk.locate(index);
    move_bytes(a.target.at(position), a.source.at(position), a.target.width);
}

constexpr int TILE = 32, ROWS_AT_ONCE = 8;

// The odd pitch puts the elements of a column in different banks.
template <class T> struct TransposeTile { T at[TILE][TILE + 1]; };

// The target is dense along dimension 0 and the source along dimension 1, and both sides coalesce.
template <class T> DEVICE void transpose(const CopyArguments& a) {
    Walk tiles = a.walk;
    UNROLL for (int d = 0; d < 2; d++) tiles.sizes[d] = (tiles.sizes[d] + TILE - 1) / TILE;
    Position corner = tiles.locate(blockIdx.x);
    UNROLL for (int d = 0; d < 2; d++) corner.along[d] *= TILE;
    i64 left[2] = {a.walk.sizes[0] - corner.along[0], a.walk.sizes[1] - corner.along[1]};
    const char* source = a.source.at(corner);
    char* target = a.target.at(corner);
    auto& tile = shared<TransposeTile<T>>().at;
    int lane = threadIdx.x % TILE, first = threadIdx.x / TILE;

    UNROLL for (int pass = 0; pass < TILE; pass += ROWS_AT_ONCE) {
        int row = first + pass;
        const char* element = source + row * a.source.strides[0] + lane * a.source.strides[1];
        if (row < left[0] && lane < left[1]) tile[row][lane] = *reinterpret_cast<const T*>(element);
    }
    __syncthreads();
    UNROLL for (int pass = 0; pass < TILE; pass += ROWS_AT_ONCE) {
        int row = first + pass;
        char* element = target + lane * a.target.strides[0] + row * a.target.strides[1];
        if (lane < left[0] && row < left[1]) *reinterpret_cast<T*>(element) = tile[lane][row];
    }
}

#define TRANSPOSE(T) KERNEL(transpose_##T, TILE * ROWS_AT_ONCE, ARGUMENTS(CopyArguments)) { transpose<T>(a); }
TRANSPOSE(u8) TRANSPOSE(u16) TRANSPOSE(u32) TRANSPOSE(u64)
