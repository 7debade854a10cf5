/* What a job costs while it does nothing, on any MPI library.
 *
 *   idle SECONDS
 *
 * Rank 1 is that late for a receive and then for a barrier, and rank 0 prints
 * "operation seconds microseconds" with the processor time that it used in each.
 * With 0 seconds the job only starts and ends. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

static double processor_microseconds(void) {
    struct timespec used;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used);
    return used.tv_sec * 1e6 + used.tv_nsec / 1e3;
}

static void receive(int rank) {
    if (rank == 0) MPI_Recv(NULL, 0, MPI_BYTE, 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    if (rank == 1) MPI_Send(NULL, 0, MPI_BYTE, 0, 0, MPI_COMM_WORLD);
}

static void barrier(int rank) { MPI_Barrier(MPI_COMM_WORLD); }

static void wait_in(const char *name, void (*call)(int rank), int rank, int seconds) {
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 1) sleep(seconds);
    double before = processor_microseconds();
    call(rank);
    if (rank == 0) printf("%s %d %.1f\n", name, seconds, processor_microseconds() - before);
}

int main(int argc, char **argv) {
    char library[MPI_MAX_LIBRARY_VERSION_STRING];
    int rank, length, seconds = argc > 1 ? atoi(argv[1]) : 0;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Get_library_version(library, &length);
    if (rank == 0) printf("# %.*s\n", (int)strcspn(library, "\n"), library);
    if (seconds > 0) {
        wait_in("recv", receive, rank, seconds);
        wait_in("barrier", barrier, rank, seconds);
    }
    MPI_Finalize();
    return 0;
}
