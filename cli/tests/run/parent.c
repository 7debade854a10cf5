/* Prints the size of its job. Given a shell command, each rank runs it before and after MPI_Finalize. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv) {
    int size;
    MPI_Init(&argc, &argv);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    printf("%s of %d\n", argc > 1 ? "parent" : "child", size);
    if (argc > 1 && system(argv[1]) != 0)
        MPI_Abort(MPI_COMM_WORLD, 3);
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Finalize();
    return argc > 1 && system(argv[1]) != 0;
}
