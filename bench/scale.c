/* What a job of any size costs on one host. It checks an allreduce and an alltoall, and prints the ranks, the seconds
 * until the last rank had started, and the mean KiB that a rank holds: after start-up, and after those calls.
 *
 *   mpiexec -n RANKS scale "$(date +%s.%N)"
 *
 * Memory is the proportional set size, which divides each shared page among the ranks that map it. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static double kibibytes_held(void) {
    char line[256];
    double held = 0;
    FILE *file = fopen("/proc/self/smaps_rollup", "r");
    while (file && fgets(line, sizeof line, file) && sscanf(line, "Pss: %lf", &held) != 1) continue;
    if (file) fclose(file);
    return held;
}

int main(int argc, char **argv) {
    int rank, size, wrong = 0;
    struct timespec now;
    MPI_Init(&argc, &argv);
    clock_gettime(CLOCK_REALTIME, &now);
    double seconds = now.tv_sec + now.tv_nsec / 1e9 - (argc > 1 ? atof(argv[1]) : 0), held[2];
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Barrier(MPI_COMM_WORLD);
    held[0] = kibibytes_held();

    long *out = malloc(size * sizeof *out), *in = malloc(size * sizeof *in), sum = rank;
    for (int to = 0; to < size; to++) out[to] = (long)rank * size + to;
    MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
    MPI_Alltoall(out, 1, MPI_LONG, in, 1, MPI_LONG, MPI_COMM_WORLD);
    for (int from = 0; from < size; from++) wrong |= in[from] != (long)from * size + rank;
    if (wrong || sum != (long)size * (size - 1) / 2) MPI_Abort(MPI_COMM_WORLD, 1);
    MPI_Barrier(MPI_COMM_WORLD);
    held[1] = kibibytes_held();

    MPI_Allreduce(MPI_IN_PLACE, &seconds, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    MPI_Allreduce(MPI_IN_PLACE, held, 2, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    if (rank == 0) printf("%d %.3f %.0f %.0f\n", size, seconds, held[0] / size, held[1] / size);
    MPI_Finalize();
    return 0;
}
