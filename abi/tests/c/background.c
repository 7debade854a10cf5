/* Under MPIR_CVAR_ASYNC_PROGRESS, operations end while their caller makes no calls, even at MPI_THREAD_SINGLE. */

#include <unistd.h>

#include "check.h"

enum { COUNT = 1 << 20 };

/* Watching a buffer in flight is not for programs, but shows that its data has come. */
static void await_last(volatile int *buffer, int expected) {
    while (buffer[COUNT - 1] != expected)
        usleep(1000);
}

int main(void) {
    start();
    int *mine = blank(COUNT), *arrived = blank(COUNT), *sum = blank(COUNT);
    int left = (world_rank + world_size - 1) % world_size, right = (world_rank + 1) % world_size;
    for (int i = 0; i < COUNT; i++)
        mine[i] = i + world_rank;
    int ranks = world_size * (world_size - 1) / 2;

    MPI_Request requests[3];
    MPI_Status statuses[3];
    MPI_Irecv(arrived, COUNT, MPI_INT, left, 0, MPI_COMM_WORLD, &requests[0]);
    MPI_Isend(mine, COUNT, MPI_INT, right, 0, MPI_COMM_WORLD, &requests[1]);
    MPI_Iallreduce(mine, sum, COUNT, MPI_INT, MPI_SUM, MPI_COMM_WORLD, &requests[2]);
    await_last(arrived, COUNT - 1 + left);
    await_last(sum, (COUNT - 1) * world_size + ranks);
    MPI_Waitall(3, requests, statuses);
    for (int i = 0; i < COUNT; i++)
        CHECK(arrived[i] == i + left && sum[i] == i * world_size + ranks);
    return finish();
}
