/* Ends the job in the way that the argument names. The other ranks are left waiting. */

#include "check.h"

int main(int argc, char **argv) {
    CHECK(argc == 2);
    int pair[2] = {0};
    if (strcmp(argv[1], "before-init") == 0)
        MPI_Barrier(MPI_COMM_WORLD);
    start();
    if (strcmp(argv[1], "after-finalize") == 0) {
        MPI_Finalize();
        MPI_Barrier(MPI_COMM_WORLD);
    }
    if (world_rank == 1) {
        if (strcmp(argv[1], "abort") == 0)
            MPI_Abort(MPI_COMM_WORLD, 42);
        if (strcmp(argv[1], "errors-abort") == 0)
            MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_ABORT);
        MPI_Send(pair, strcmp(argv[1], "truncate") == 0 ? 2 : -1, MPI_INT, 0, 0, MPI_COMM_WORLD);
    }
    MPI_Recv(pair, 1, MPI_INT, MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    return finish();
}
