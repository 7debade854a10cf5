/* A stand-in for the CUDA driver. Its device memory faults when the host touches it, and the bytes live elsewhere.
 *
 * It is stricter than a real one: a copy needs a current context and pinned host memory, and one to the device must be
 * waited for. */

#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { INVALID_VALUE = 1, NOT_INITIALIZED = 3, ARENA = 64 << 20, HOST = 1, DEVICE = 2, MOST_PINS = 256 };

/* Allocations in the arena's second half belong to no context, as those from a pool do. */
static char *arena, *bytes;
static size_t used[2];
static int context, primary_references;
static _Thread_local int depth, unsynchronized;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct { const char *start, *end; } pins[MOST_PINS];

/* For the test: how many copies have been made. */
_Atomic long copies;

static void require(int holds, const char *what) {
    if (!holds) {
        fprintf(stderr, "the CUDA stand-in requires %s\n", what);
        abort();
    }
}

static int is_device(uintptr_t address, size_t length) {
    return arena && address - (uintptr_t)arena < ARENA && address - (uintptr_t)arena + length <= ARENA;
}

int cuInit(unsigned flags) {
    arena = mmap(NULL, ARENA, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    bytes = calloc(ARENA, 1);
    return flags;
}

/* For the test: device memory, and where its bytes really are. */
void *device_alloc(size_t length, int pooled) {
    used[pooled] += length;
    return arena + pooled * (ARENA / 2) + used[pooled] - length;
}

void *device_bytes(const void *address) { return is_device((uintptr_t)address, 0) ? bytes + ((char *)address - arena) : NULL; }

void *device_end(void) { return arena + ARENA; }

int cuPointerGetAttributes(unsigned count, const int *names, void **values, uintptr_t address) {
    if (!arena) return NOT_INITIALIZED;
    int found = is_device(address, 1);
    for (unsigned i = 0; i < count; i++) {
        if (names[i] == 1) *(void **)values[i] = found && address < (uintptr_t)arena + ARENA / 2 ? &context : NULL;
        else if (names[i] == 2) *(unsigned *)values[i] = found ? DEVICE : 0;
        else if (names[i] == 9) *(int *)values[i] = found ? 3 : -2;
        else return INVALID_VALUE;
    }
    return 0;
}

int cuDeviceGet(int *device, int ordinal) { return *device = ordinal, ordinal != 3; }

int cuDevicePrimaryCtxRetain(void **retained, int device) {
    __atomic_add_fetch(&primary_references, 1, __ATOMIC_RELAXED);
    return *retained = &context, device != 3;
}

int cuDevicePrimaryCtxRelease_v2(int device) {
    require(__atomic_sub_fetch(&primary_references, 1, __ATOMIC_RELAXED) >= 0, "a retain for each release");
    return device != 3;
}

int cuCtxPushCurrent_v2(void *pushed) {
    require(pushed == &context && depth++ == 0, "its own context, and a pop for each push");
    return 0;
}

int cuCtxPopCurrent_v2(void **popped) {
    require(depth-- == 1 && !unsynchronized, "a push for each pop, and that copies to the device be waited for");
    return *popped = &context, 0;
}

int cuStreamSynchronize(void *stream) { return unsynchronized = 0, stream != NULL; }

/* Changes the first pin that begins at `from`. */
static int repin(const char *from, const char *start, size_t length) {
    int place = 0;
    require(depth > 0, "a current context");
    pthread_mutex_lock(&lock);
    while (place < MOST_PINS && pins[place].start != from) place++;
    require(place < MOST_PINS, "that pinned memory be reused");
    pins[place].start = start, pins[place].end = start + length;
    pthread_mutex_unlock(&lock);
    return 0;
}

int cuMemHostRegister_v2(char *start, size_t length, unsigned flags) { return flags != 1 || repin(NULL, start, length); }

int cuMemHostUnregister(char *start) { return repin(start, NULL, 0); }

static int copy(int to_device, char *host, size_t host_pitch, uintptr_t device, size_t pitch, size_t width, size_t height) {
    int pinned = 0;
    pthread_mutex_lock(&lock);
    for (int place = 0; place < MOST_PINS; place++)
        pinned |= pins[place].start <= host && host + (height - 1) * host_pitch + width <= pins[place].end;
    pthread_mutex_unlock(&lock);
    require(depth > 0 && pinned, "a current context and pinned memory");
    if (pitch < width || !is_device(device, (height - 1) * pitch + width)) return INVALID_VALUE;
    for (size_t row = 0; row < height; row++) {
        char *here = host + row * host_pitch, *there = device_bytes((void *)(device + row * pitch));
        memcpy(to_device ? there : here, to_device ? here : there, width);
    }
    unsynchronized |= to_device;
    copies++;
    return 0;
}

int cuMemcpyDtoH_v2(char *to, uintptr_t from, size_t length) { return copy(0, to, 0, from, length, length, 1); }

int cuMemcpyHtoD_v2(uintptr_t to, char *from, size_t length) { return copy(1, from, 0, to, length, length, 1); }

struct end { size_t x, y; unsigned kind; char *host; uintptr_t device; void *array; size_t pitch; };
struct rectangle { struct end from, to; size_t width, height; };

int cuMemcpy2D_v2(const struct rectangle *asked) {
    int to_device = asked->to.kind == DEVICE;
    struct end host = to_device ? asked->from : asked->to, device = to_device ? asked->to : asked->from;
    if (host.kind != HOST || device.kind != DEVICE || host.x || host.y || device.x || device.y) return INVALID_VALUE;
    return copy(to_device, host.host, host.pitch, device.device, device.pitch, asked->width, asked->height);
}
