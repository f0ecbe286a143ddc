// The driver's memory calls. An allocation is poisoned, lies between guard pages, and is unmapped when it is freed.
#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <vector>

#include "runtime.h"

namespace emulator {
namespace {

constexpr size_t PAGE = 4096, ALIGNMENT = 256;
// NaN as any float. Pages beyond the limit stay untouched, so that a test can index a huge buffer sparsely.
constexpr char POISON = char(0xff);
constexpr size_t POISON_LIMIT = 64 << 20;

size_t round_up(size_t bytes, size_t unit) { return (bytes + unit - 1) / unit * unit; }

struct Allocation {
    size_t bytes;
    // Null for pinned memory.
    Device* device;
};

std::map<const char*, Allocation> allocations;

char* allocate(size_t bytes, Device* device) {
    size_t padded = round_up(bytes, ALIGNMENT), before = round_up(padded, PAGE) - padded;
    char* data = map_guarded(padded);
    memset(data - before, POISON, before + std::min(bytes, POISON_LIMIT));
    memset(data + bytes, POISON, padded - bytes);
    allocations[data] = {bytes, device};
    if (device) device->used += bytes;
    return data;
}

Result release(char* data, const Device* device) {
    auto found = allocations.find(data);
    if (found == allocations.end() || found->second.device != device) return INVALID_VALUE;
    size_t bytes = found->second.bytes, padded = round_up(bytes, ALIGNMENT), mapped = round_up(padded, PAGE);
    // Alignment leaves slack that no guard page can cover.
    char *start = data + padded - mapped, *end = data + padded;
    auto intact = [](char* from, char* to) { return std::count(from, to, POISON) == to - from; };
    if (!intact(start, data) || !intact(data + bytes, end)) fail("something wrote outside an allocation");
    munmap(start - PAGE, mapped + 2 * PAGE);
    if (device) found->second.device->used -= bytes;
    allocations.erase(found);
    return SUCCESS;
}

Result submit(Stream* stream, bool ranges_are_valid, std::function<void()> task) {
    if (!stream || stream->queue->device != current_device) return INVALID_HANDLE;
    if (!ranges_are_valid) return INVALID_VALUE;
    stream->queue->submit(std::move(task));
    return SUCCESS;
}

bool on_device(const void* address, size_t bytes) { return is_allocated(address, bytes, current_device); }

}  // namespace

char* map_guarded(size_t bytes) {
    size_t mapped = round_up(bytes, PAGE);
    void* start = mmap(nullptr, mapped + 2 * PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    char* usable = static_cast<char*>(start) + PAGE;
    if (start == MAP_FAILED || mprotect(usable, mapped, PROT_READ | PROT_WRITE) != 0) fail("the host is out of memory");
    return usable + mapped - bytes;
}

bool is_allocated(const void* address, size_t bytes, const Device* device) {
    auto after = allocations.upper_bound(static_cast<const char*>(address));
    if (after == allocations.begin()) return false;
    auto& [start, allocation] = *std::prev(after);
    return allocation.device == device && static_cast<const char*>(address) + bytes <= start + allocation.bytes;
}

extern "C" {

Result cuMemAlloc_v2(char** address, size_t bytes) {
    ENTER;
    if (bytes == 0) return INVALID_VALUE;
    if (bytes > current_device->memory - current_device->used) return OUT_OF_MEMORY;
    *address = allocate(bytes, current_device);
    return SUCCESS;
}

Result cuMemFree_v2(char* address) {
    ENTER;
    return release(address, current_device);
}

Result cuMemHostAlloc(char** address, size_t bytes, unsigned flags) {
    ENTER;
    if (bytes == 0 || flags > 7) return INVALID_VALUE;
    if (bytes > size_t(16) << 30) return OUT_OF_MEMORY;
    *address = allocate(bytes, nullptr);
    return SUCCESS;
}

Result cuMemFreeHost(char* address) {
    ENTER;
    return release(address, nullptr);
}

Result cuMemGetInfo_v2(size_t* free, size_t* total) {
    ENTER;
    *total = current_device->memory;
    *free = *total - current_device->used;
    return SUCCESS;
}

// Pinned memory is read when the stream gets there; pageable memory, before the call returns.
Result cuMemcpyHtoDAsync_v2(char* target, const char* source, size_t bytes, Stream* stream) {
    ENTER;
    bool valid = on_device(target, bytes);
    if (is_allocated(source, bytes, nullptr)) return submit(stream, valid, [=] { memcpy(target, source, bytes); });
    std::vector<char> staged(source, source + bytes);
    return submit(stream, valid, [=, staged = std::move(staged)] { memcpy(target, staged.data(), bytes); });
}

Result cuMemcpyDtoHAsync_v2(char* target, const char* source, size_t bytes, Stream* stream) {
    ENTER;
    return submit(stream, on_device(source, bytes), [=] { memcpy(target, source, bytes); });
}

Result cuMemcpyDtoDAsync_v2(char* target, const char* source, size_t bytes, Stream* stream) {
    ENTER;
    return submit(stream, on_device(target, bytes) && on_device(source, bytes), [=] { memcpy(target, source, bytes); });
}

Result cuMemsetD8Async(char* target, unsigned char value, size_t bytes, Stream* stream) {
    ENTER;
    return submit(stream, on_device(target, bytes), [=] { memset(target, value, bytes); });
}

}  // extern "C"
}  // namespace emulator
