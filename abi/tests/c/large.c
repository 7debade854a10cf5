/* Counts that fit an int while their bytes pass 2 GiB.
 *
 * Each buffer is one small piece of memory mapped over and over, so that the test needs little of it. */

#define _GNU_SOURCE
#include <sys/mman.h>
#include <unistd.h>

#include "check.h"

enum { PIECE = 1 << 20, PIECES = (1 << 28) / PIECE + 1, COUNT = PIECES * PIECE };

/* COUNT elements, which repeat every PIECE but for the last piece. */
static int64_t *map_buffer(void) {
    const size_t bytes = PIECE * sizeof(int64_t);
    const int access = PROT_READ | PROT_WRITE;
    int file = memfd_create("piece", 0);
    char *buffer = mmap(NULL, PIECES * bytes, access, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    CHECK(buffer != MAP_FAILED && ftruncate(file, bytes) == 0);
    for (int i = 0; i < PIECES - 1; i++)
        CHECK(mmap(buffer + i * bytes, bytes, access, MAP_SHARED | MAP_FIXED, file, 0) != MAP_FAILED);
    return (int64_t *)buffer;
}

static void fill(int64_t *buffer, int64_t seed) {
    for (int i = 0; i < PIECE; i++)
        buffer[i] = seed + i, buffer[COUNT - PIECE + i] = -seed - i;
}

static void verify(const int64_t *buffer, int64_t seed) {
    for (int i = 0; i < PIECE; i++)
        CHECK(buffer[i] == seed + i && buffer[COUNT - PIECE + i] == -seed - i);
}

int main(void) {
    start();
    int64_t *buffer = map_buffer();
    fill(buffer, world_rank + 1);
    if (world_rank == 0)
        MPI_Send(buffer, COUNT, MPI_INT64_T, 1, 0, MPI_COMM_WORLD);
    if (world_rank == 1) {
        MPI_Status status;
        MPI_Recv(buffer, COUNT, MPI_INT64_T, 0, 0, MPI_COMM_WORLD, &status);
        verify(buffer, 1);
        CHECK(QUERY(MPI_Get_count, &status, MPI_INT64_T) == COUNT);
        CHECK(QUERY(MPI_Get_count, &status, MPI_BYTE) == MPI_UNDEFINED);
    }
    fill(buffer, world_rank + 10);
    MPI_Bcast(buffer, COUNT, MPI_INT64_T, 1, MPI_COMM_WORLD);
    verify(buffer, 11);
    return finish();
}
