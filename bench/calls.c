/* Prints the nanoseconds that a call takes in a loop of short sends and receives to the process itself. Run it on one rank,
 * with and without RANKWISE_PROFILE: the difference is what recording costs. */
#include <mpi.h>
#include <stdio.h>

enum { BATCHES = 50, PAIRS = 100000 };

int main(int argc, char **argv) {
    double value = 0, least = 1e9;
    MPI_Init(&argc, &argv);
    for (int batch = 0; batch < BATCHES; batch++) {
        double seconds = -MPI_Wtime();
        for (int pair = 0; pair < PAIRS; pair++) {
            MPI_Send(&value, 1, MPI_DOUBLE, 0, 0, MPI_COMM_SELF);
            MPI_Recv(&value, 1, MPI_DOUBLE, 0, 0, MPI_COMM_SELF, MPI_STATUS_IGNORE);
        }
        seconds += MPI_Wtime();
        if (seconds < least) least = seconds;
    }
    printf("%.1f ns a call\n", least / (2 * PAIRS) * 1e9);
    return MPI_Finalize();
}
