/* Rank 0 sends 8 bytes at a time, and rank 1 receives each once it has arrived. `instructions` counts under callgrind.
 *
 *   instructions CALLS FIFO
 *
 * Word that a message is on its way goes through the FIFO, so that MPI does nothing for it before the receive. A
 * pause then lets an adapter deliver it. */
#include <fcntl.h>
#include <mpi.h>
#include <stdlib.h>
#include <unistd.h>

__attribute__((noipa)) static int counted_send(const long *word) {
    return MPI_Send(word, 1, MPI_LONG, 1, 0, MPI_COMM_WORLD) != MPI_SUCCESS;
}

__attribute__((noipa)) static int counted_receive(long *word) {
    return MPI_Recv(word, 1, MPI_LONG, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE) != MPI_SUCCESS;
}

int main(int argc, char **argv) {
    int rank, failed = 0;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Barrier(MPI_COMM_WORLD);
    int fifo = open(argv[2], O_RDWR);
    char sent = 0;
    for (long call = 0, calls = atol(argv[1]), word = 0; call < calls; call++) {
        if (rank == 0) {
            failed |= counted_send(&call) || write(fifo, &sent, 1) != 1;
            MPI_Recv(NULL, 0, MPI_BYTE, 1, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        } else {
            failed |= read(fifo, &sent, 1) != 1 || usleep(500) || counted_receive(&word) || word != call;
            MPI_Send(NULL, 0, MPI_BYTE, 0, 1, MPI_COMM_WORLD);
        }
    }
    MPI_Finalize();
    return failed;
}
