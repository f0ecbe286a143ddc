// A block of the Philox stream that tensor-core defines.
#pragma once

#include "walk.cuh"

DEVICE Access<u32> philox(u64 block, u64 stream, u64 seed) {
    Access<u32> c{{u32(block), u32(block >> 32), u32(stream), u32(stream >> 32)}};
    u32 key[2] = {u32(seed), u32(seed >> 32)};
    UNROLL for (int round = 0; round < 10; round++) {
        u64 first = u64(c[0]) * 0xD2511F53u, second = u64(c[2]) * 0xCD9E8D57u;
        c = {{u32(second >> 32) ^ c[1] ^ key[0], u32(second), u32(first >> 32) ^ c[3] ^ key[1], u32(first)}};
        key[0] += 0x9E3779B9u;
        key[1] += 0xBB67AE85u;
    }
    return c;
}
