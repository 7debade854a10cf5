/* The time of an 8-byte allreduce from C, measured as latency.rs measures it from Rust: the median of 21 batches. */
#include <mpi.h>
#include <stdio.h>

enum { BATCHES = 21, CALLS = 20000 };

int main(int argc, char **argv) {
    double seconds[BATCHES];
    int rank, size;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    for (int batch = 0; batch < BATCHES; batch++) {
        MPI_Barrier(MPI_COMM_WORLD);
        double start = MPI_Wtime();
        for (int call = 0; call < CALLS; call++) {
            double value = call, sum;
            MPI_Allreduce(&value, &sum, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
            if (sum != value * size) MPI_Abort(MPI_COMM_WORLD, 1);
        }
        double took = MPI_Wtime() - start;
        int place = batch;
        for (; place > 0 && seconds[place - 1] > took; place--) seconds[place] = seconds[place - 1];
        seconds[place] = took;
    }
    if (rank == 0) printf("%-36s %8.3f us\n", "C, blocking", seconds[BATCHES / 2] / CALLS * 1e6);
    return MPI_Finalize();
}
