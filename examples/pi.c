/* Integrates 4 / (1 + x^2) from 0 to 1, with the steps dealt out among the ranks. */

#include <mpi.h>
#include <stdio.h>

int main(int argc, char **argv)
{
    int rank, size;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);

    const int steps = 1000000;
    double pi = 0;
    for (int step = rank; step < steps; step += size) {
        double x = (step + 0.5) / steps;
        pi += 4 / (1 + x * x) / steps;
    }
    MPI_Allreduce(MPI_IN_PLACE, &pi, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);

    if (rank == 0)
        printf("pi is about %.9f\n", pi);
    return MPI_Finalize();
}
