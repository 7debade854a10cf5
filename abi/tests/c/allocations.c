/* Once they are warm, messages and blocking collectives allocate nothing in the library. */

#define _GNU_SOURCE
#include <dlfcn.h>

#include "check.h"

#define WORLD MPI_COMM_WORLD

void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t), *__libc_realloc(void *, size_t);

static _Thread_local int is_counting, allocations;

static void note(const void *caller) {
    Dl_info object;
    if (is_counting && dladdr(caller, &object) && strstr(object.dli_fname, "libmpi"))
        allocations++;
}

void *malloc(size_t size) { return note(__builtin_return_address(0)), __libc_malloc(size); }
void *calloc(size_t count, size_t size) { return note(__builtin_return_address(0)), __libc_calloc(count, size); }
void *realloc(void *old, size_t size) { return note(__builtin_return_address(0)), __libc_realloc(old, size); }

static void communicate(void) {
    int next = (world_rank + 1) % world_size, previous = (world_rank + world_size - 1) % world_size;
    int out[MAX_RANKS] = {0}, in[MAX_RANKS], ones[MAX_RANKS], places[MAX_RANKS];
    for (int rank = 0; rank < world_size; rank++)
        ones[rank] = 1, places[rank] = rank;
    MPI_Request requests[2];
    MPI_Send(out, 1, MPI_INT, next, 0, WORLD);
    MPI_Recv(in, 1, MPI_INT, previous, 0, WORLD, MPI_STATUS_IGNORE);
    MPI_Sendrecv(out, 1, MPI_INT, next, 0, in, 1, MPI_INT, previous, 0, WORLD, MPI_STATUS_IGNORE);
    MPI_Irecv(in, 1, MPI_INT, previous, 0, WORLD, &requests[0]);
    MPI_Isend(out, 1, MPI_INT, next, 0, WORLD, &requests[1]);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    MPI_Barrier(WORLD);
    MPI_Bcast(out, 1, MPI_INT, 0, WORLD);
    MPI_Allreduce(out, in, 1, MPI_INT, MPI_SUM, WORLD);
    MPI_Allgather(out, 1, MPI_INT, in, 1, MPI_INT, WORLD);
    MPI_Alltoallv(out, ones, places, MPI_INT, in, ones, places, MPI_INT, WORLD);
}

int main(void) {
    enum { ROUNDS = 200 };
    is_counting = 1;
    start();
    for (int round = 0; round < ROUNDS; round++)
        communicate();
    CHECK(allocations > 0);

    /* A pool may still grow when messages happen to pile up in a new way, and a long wait may listen to the launcher.
     * What every call allocated would show in every batch. */
    int fewest = allocations + ROUNDS;
    for (int batch = 0; batch < 10; batch++) {
        allocations = 0;
        for (int round = 0; round < ROUNDS / 10; round++)
            communicate();
        fewest = allocations < fewest ? allocations : fewest;
    }
    CHECK(fewest < ROUNDS / 20);
    return finish();
}
