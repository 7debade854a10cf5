/* What the programs that `compare --program` runs have in common. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define WORLD MPI_COMM_WORLD

static int rank;

/* Joins the job, and prints the line that names the library. */
static void begin(int *argc, char ***argv) {
    char library[MPI_MAX_LIBRARY_VERSION_STRING];
    int length;
    MPI_Init(argc, argv);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Get_library_version(library, &length);
    if (rank == 0) printf("# %.*s\n", (int)strcspn(library, "\n"), library);
}

static void require(int condition, const char *what) {
    if (condition) return;
    fprintf(stderr, "rank %d: wrong data in %s\n", rank, what);
    MPI_Abort(WORLD, 1);
}

static int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double batch(void (*call)(void), long calls) {
    MPI_Barrier(WORLD);
    double seconds = -MPI_Wtime();
    for (long i = 0; i < calls; i++) call();
    seconds += MPI_Wtime();
    MPI_Allreduce(MPI_IN_PLACE, &seconds, 1, MPI_DOUBLE, MPI_MAX, WORLD);
    return seconds;
}

/* Prints the median of five batches of 10 ms or more, in microseconds for each of a call's `parts`. */
static void cell(const char *name, long size, void (*call)(void), long parts) {
    double times[5];
    long calls = 1;
    batch(call, calls);
    while (batch(call, calls) < 0.01) calls *= 2;
    for (int i = 0; i < 5; i++) times[i] = batch(call, calls) / calls / parts;
    qsort(times, 5, sizeof *times, ascending);
    if (rank == 0) printf("%s %ld %.4f\n", name, size, times[2] * 1e6);
}
