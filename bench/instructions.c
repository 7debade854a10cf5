/* Rank 0 sends 8 bytes at a time, and rank 1 receives each once it has arrived. `instructions` counts under callgrind.
 *
 *   instructions CALLS FIFO blocking|threads
 *
 * Word that a message is on its way goes through the FIFO, so that MPI does nothing for it before the receive. A
 * pause then lets an adapter deliver it. With `threads` the calls are MPI_Isend and MPI_Irecv, each with MPI_Waitall,
 * under MPI_THREAD_MULTIPLE and beside a second thread.
 *
 *   instructions CALLS FIFO allreduce
 *
 * Rank 0 comes last to each 8-byte allreduce, so that it never waits. */
#include <fcntl.h>
#include <mpi.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int threads;

__attribute__((noipa)) static int counted_send(const long *word) {
    MPI_Request request;
    if (!threads) return MPI_Send(word, 1, MPI_LONG, 1, 0, MPI_COMM_WORLD);
    return MPI_Isend(word, 1, MPI_LONG, 1, 0, MPI_COMM_WORLD, &request) || MPI_Waitall(1, &request, MPI_STATUSES_IGNORE);
}

__attribute__((noipa)) static int counted_receive(long *word) {
    MPI_Request request;
    if (!threads) return MPI_Recv(word, 1, MPI_LONG, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    return MPI_Irecv(word, 1, MPI_LONG, 0, 0, MPI_COMM_WORLD, &request) || MPI_Waitall(1, &request, MPI_STATUSES_IGNORE);
}

__attribute__((noipa)) static int counted_allreduce(long *word) {
    return MPI_Allreduce(MPI_IN_PLACE, word, 1, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
}

static void *idle(void *unused) { return pause(), unused; }

static int messages(int rank, long calls, int fifo) {
    int failed = 0;
    char sent = 0;
    for (long call = 0, word = 0; call < calls; call++) {
        if (rank == 0) {
            failed |= counted_send(&call) || write(fifo, &sent, 1) != 1;
            MPI_Recv(NULL, 0, MPI_BYTE, 1, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        } else {
            failed |= read(fifo, &sent, 1) != 1 || usleep(500) || counted_receive(&word) || word != call;
            MPI_Send(NULL, 0, MPI_BYTE, 0, 1, MPI_COMM_WORLD);
        }
    }
    return failed;
}

static int allreduces(int rank, long calls) {
    int size, failed = 0;
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    for (long call = 0, word = 1; call < calls; call++, word = 1) {
        failed |= (rank == 0 && usleep(100000)) || counted_allreduce(&word) || word != size;
    }
    return failed;
}

int main(int argc, char **argv) {
    int rank, level;
    pthread_t second;
    threads = !strcmp(argv[3], "threads") && !pthread_create(&second, NULL, idle, NULL);
    MPI_Init_thread(&argc, &argv, threads ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE, &level);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Barrier(MPI_COMM_WORLD);
    long calls = atol(argv[1]);
    int failed = strcmp(argv[3], "allreduce") ? messages(rank, calls, open(argv[2], O_RDWR)) : allreduces(rank, calls);
    MPI_Finalize();
    return failed;
}
