/* The turn that C takes in latency.f90. */

#include <mpi.h>

double seconds_in_c_(const int *calls) {
    double mine = 1, total, began = MPI_Wtime();
    for (int i = 0; i < *calls; i++)
        MPI_Allreduce(&mine, &total, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    return MPI_Wtime() - began;
}
