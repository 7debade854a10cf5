/* deadlock: ranks 0 and 1 wait for each other, and the others compute.
   die, compute: rank 1 does that, while rank 0 waits for it and prints the error. */
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

int main(int argc, char **argv) {
    int rank, word, length;
    char text[MPI_MAX_ERROR_STRING];
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    MPI_Barrier(MPI_COMM_WORLD);
    printf("ready\n");
    fflush(stdout);
    if (rank == 0 || (rank == 1 && !strcmp(argv[1], "deadlock"))) {
        MPI_Error_string(MPI_Recv(&word, 1, MPI_INT, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE), text, &length);
        printf("%s\n", text);
        fflush(stdout);
    } else if (!strcmp(argv[1], "die")) {
        sleep(1);
        raise(SIGKILL);
    }
    for (int second = 0; second < 100; second++) sleep(1);
    return 1;
}
