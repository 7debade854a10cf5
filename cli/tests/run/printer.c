/* Prints a line before MPI_Init and one after. Once all ranks have, rank 0 creates the file "printed" and ends the job as
 * its standard input says: "abort", "crash", or else cleanly. With an argument, it asks for full buffering first. */
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>

int main(int argc, char **argv) {
    int rank;
    if (argc > 1)
        setvbuf(stdout, NULL, _IOFBF, 0);
    puts("C before");
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    puts("C after");
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0) {
        fclose(fopen("printed", "w"));
        int order = getchar();
        if (order == 'a')
            MPI_Abort(MPI_COMM_WORLD, 7);
        if (order == 'c') {
            setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
            raise(SIGSEGV);
        }
    }
    MPI_Barrier(MPI_COMM_WORLD);
    return MPI_Finalize();
}
