/* How much of a 16 MiB allreduce is done in the background, on any MPI library.
 *
 *   MPIR_CVAR_ASYNC_PROGRESS=1 mpiexec -n 2 overlap
 *
 * Rank 0 prints the time of the blocking call, and the time in the nonblocking call's start and in its wait when the
 * caller sleeps in between for three times that long. Each is the median over the rounds of the slowest rank's time. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { COUNT = (16 << 20) / sizeof(double), ROUNDS = 15 };

static int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double median(double *seconds) {
    MPI_Allreduce(MPI_IN_PLACE, seconds, ROUNDS, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    qsort(seconds, ROUNDS, sizeof *seconds, ascending);
    return seconds[ROUNDS / 2];
}

static double input[COUNT], output[COUNT];

static void prepare(int round) {
    for (int at = 0; at < COUNT; at++) input[at] = at + round, output[at] = -1;
    MPI_Barrier(MPI_COMM_WORLD);
}

static void check(int size) {
    MPI_Barrier(MPI_COMM_WORLD);
    for (int at = 0; at < COUNT; at++)
        if (output[at] != input[at] * size) MPI_Abort(MPI_COMM_WORLD, 1);
}

int main(int argc, char **argv) {
    double blocking[ROUNDS], starting[ROUNDS], waiting[ROUNDS];
    int rank, size;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);

    for (int round = 0; round < ROUNDS; round++) {
        prepare(round);
        double start = MPI_Wtime();
        MPI_Allreduce(input, output, COUNT, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
        blocking[round] = MPI_Wtime() - start;
        check(size);
    }
    double whole = median(blocking);

    for (int round = 0; round < ROUNDS; round++) {
        MPI_Request request;
        prepare(round);
        double start = MPI_Wtime();
        MPI_Iallreduce(input, output, COUNT, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD, &request);
        starting[round] = MPI_Wtime() - start;
        usleep(3e6 * whole);
        start = MPI_Wtime();
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        waiting[round] = MPI_Wtime() - start;
        check(size);
    }
    double start = median(starting), wait = median(waiting);
    if (rank == 0)
        printf("blocking %.3f ms, start %.3f ms, wait %.3f ms (%.1f%% of blocking)\n", whole * 1e3, start * 1e3,
               wait * 1e3, 100 * wait / whole);
    return MPI_Finalize();
}
