/* A user's operation may touch all that lies within its operands' bounds and true bounds, and the library touches no
 * more of them than the datatype names.
 *
 *   user_operands bounds|column */

#define _GNU_SOURCE
#include <stdint.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include "check.h"

#define WORLD MPI_COMM_WORLD

enum { MOST = 40, MIDDLE = 1 << 19, PRIVATE = 0x5a };

/* The datatype names one long at `data`. */
static struct shape { MPI_Aint lower, extent, data; } shape;

static const struct shape shapes[] = {
    {0, 4096, 0},        /* a struct whose tail is private */
    {0, 4096, 4088},     /* and one whose head is */
    {-4096, 4104, 0},    /* a lower bound below the buffer's address */
    {8, -4096, 0},       /* elements that run backwards */
    {0, 8, 4096},        /* elements in a row, which lie apart from their bounds */
    {4096, 8, 0},        /* and the other way round */
};

static long *value(void *base, int index) { return (long *)((char *)base + index * shape.extent + shape.data); }

/* Reads and writes every byte within the bounds, as the assignment of a whole struct does. */
static void add_touching_all(void *in, void *inout, int *count, MPI_Datatype *type) {
    (void)type;
    for (int i = 0; i < *count; i++) {
        MPI_Aint low = shape.lower + i * shape.extent + (shape.extent < 0 ? shape.extent : 0);
        for (MPI_Aint at = low; at < low + labs(shape.extent); at++) {
            (void)((volatile char *)in)[at];
            ((volatile char *)inout)[at] = ((volatile char *)inout)[at];
        }
        *value(inout, i) += *value(in, i);
    }
}

/* Zeroed and aligned blocks from the allocator lie between pages that fault, so that a stray access ends the test. */
enum { PAGE = 4096, ARENA = 1 << 30 };
void *__libc_calloc(size_t, size_t), *__libc_memalign(size_t, size_t), *__libc_realloc(void *, size_t);
void __libc_free(void *);
static char *arena;
static size_t arena_used;
static _Thread_local int is_guarding;

static int is_guarded(void *block) { return arena && (uintptr_t)block - (uintptr_t)arena < ARENA; }

static void *guarded(size_t size) {
    size_t pages = (size + PAGE - 1) / PAGE * PAGE;
    char *header = arena + arena_used, *start = header + 2 * PAGE;
    arena_used += pages + 3 * PAGE;
    CHECK(arena_used < ARENA && !mprotect(header, PAGE, PROT_READ | PROT_WRITE));
    CHECK(!mprotect(start, pages, PROT_READ | PROT_WRITE));
    *(size_t *)header = size;
    return start;
}

void *calloc(size_t count, size_t size) { return is_guarding ? guarded(count * size) : __libc_calloc(count, size); }

int posix_memalign(void **block, size_t alignment, size_t size) {
    return !(*block = is_guarding ? guarded(size) : __libc_memalign(alignment, size));
}

void *realloc(void *block, size_t size) {
    if (!is_guarded(block))
        return __libc_realloc(block, size);
    size_t old = ((size_t *)block)[-2 * PAGE / (int)sizeof(size_t)];
    return memcpy(malloc(size), block, old < size ? old : size);
}

void free(void *block) {
    if (!is_guarded(block))
        __libc_free(block);
}

static char out[2 * MIDDLE] __attribute__((aligned(8))), in[2 * MIDDLE] __attribute__((aligned(8)));

static void fill(int count) {
    memset(in, PRIVATE, sizeof in);
    for (int i = 0; i < count; i++)
        *value(out + MIDDLE, i) = datum(world_rank, 0, i);
}

/* The result is the sum over ranks 0 to `last`, and nothing else has changed. */
static void check_sums(int count, int last) {
    for (int i = 0; i < count; i++) {
        long sum = 0;
        for (int rank = 0; rank <= last; rank++)
            sum += datum(rank, 0, i);
        CHECK(*value(in + MIDDLE, i) == sum);
        memset(value(in + MIDDLE, i), PRIVATE, sizeof(long));
    }
    CHECK(in[0] == PRIVATE && !memcmp(in, in + 1, sizeof in - 1));
}

static MPI_Datatype type_of_shape(void) {
    MPI_Datatype type;
    MPI_Type_create_hindexed_block(1, 1, &shape.data, MPI_LONG, &type);
    return committed_resized(type, shape.lower, shape.extent);
}

static void operands_span_both_bounds(MPI_Op op, int count) {
    MPI_Datatype type = type_of_shape();
    EACH_FORM {
        fill(count);
        COLLECTIVE(Allreduce, allreduce, out + MIDDLE, in + MIDDLE, count, type, op, WORLD);
        check_sums(count, world_size - 1);
        COLLECTIVE(Scan, scan, out + MIDDLE, in + MIDDLE, count, type, op, WORLD);
        check_sums(count, world_rank);
    }
    for (int i = 0; i < count; i++)
        *value(in + MIDDLE, i) = datum(0, 0, i) - datum(world_rank, 0, i);
    MPI_Reduce_local(out + MIDDLE, in + MIDDLE, count, type, op);
    check_sums(count, 0);
    MPI_Type_free(&type);
}

/* The bounds of this type are at the bottom of the address space, and its data is at the top. */
static void add_absolute(void *from, void *to, int *count, MPI_Datatype *type) {
    MPI_Aint address, length;
    MPI_Type_get_true_extent(*type, &address, &length);
    CHECK(*count == 1);
    *(long *)((uintptr_t)to + address) += *(long *)((uintptr_t)from + address);
}

static void absolute_addresses(MPI_Op whole) {
    struct { long sum; char private[4088]; } record = {1, ""};
    MPI_Op op;
    MPI_Op_create(add_absolute, 1, &op);
    MPI_Get_address(&record, &shape.data);
    shape.lower = shape.data, shape.extent = sizeof record;
    MPI_Allreduce(MPI_IN_PLACE, MPI_BOTTOM, 1, type_of_shape(), whole, WORLD);
    CHECK(record.sum == world_size);
    shape.lower = 0;
    MPI_Allreduce(MPI_IN_PLACE, MPI_BOTTOM, 1, type_of_shape(), op, WORLD);
    CHECK(record.sum == world_size * world_size);
}

enum { ROWS = 200, COLUMNS = 1 << 19 };

static void add_column(void *from, void *to, int *count, MPI_Datatype *type) {
    (void)type;
    CHECK(*count == 1);
    for (long row = 0; row < ROWS; row++)
        ((long *)to)[row * COLUMNS] += ((long *)from)[row * COLUMNS];
}

static long peak_mib(void) {
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_maxrss >> 10;
}

/* A column of a matrix of 800 MiB. */
static void skipped_memory_is_not_touched(void) {
    size_t bytes = sizeof(long) * ROWS * COLUMNS;
    long *matrix = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    CHECK(matrix != MAP_FAILED);
    madvise(matrix, bytes, MADV_NOHUGEPAGE);
    MPI_Datatype column;
    MPI_Op op;
    MPI_Type_vector(ROWS, 1, COLUMNS, MPI_LONG, &column);
    MPI_Type_commit(&column);
    MPI_Op_create(add_column, 1, &op);
    for (long row = 0; row < ROWS; row++)
        matrix[row * COLUMNS] = row;
    long before = peak_mib();
    MPI_Allreduce(matrix, matrix + 1, 1, column, op, WORLD);
    MPI_Reduce_local(matrix, matrix + 1, 1, column, op);
    CHECK(peak_mib() - before < 50);
    for (long row = 0; row < ROWS; row++)
        CHECK(matrix[row * COLUMNS + 1] == row * (world_size + 1));
}

int main(int argc, char **argv) {
    CHECK(argc == 2);
    start();
    if (!strcmp(argv[1], "column")) {
        skipped_memory_is_not_touched();
        return finish();
    }
    MPI_Op op;
    MPI_Op_create(add_touching_all, 0, &op);
    arena = mmap(NULL, ARENA, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    is_guarding = 1;
    for (int i = 0; i < LENGTH(shapes); i++) {
        shape = shapes[i];
        operands_span_both_bounds(op, 1);
        operands_span_both_bounds(op, MOST);
    }
    absolute_addresses(op);
    is_guarding = 0;
    return finish();
}
