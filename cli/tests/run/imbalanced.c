/* Rank 2 is slow, and ranks 1 and 3 exchange much more than the others. With an argument, rank 2 never arrives. */
#include <mpi.h>
#include <unistd.h>

static char block[2][1 << 20];

int main(int argc, char **argv) {
    int rank, size;
    MPI_Comm ring;
    MPI_Request requests[2];
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Comm_dup(MPI_COMM_WORLD, &ring);
    MPI_Comm_set_name(ring, "<ring> & \"halo\"");
    MPI_Send_init(block[0], 1000, MPI_CHAR, (rank + 1) % size, 0, ring, &requests[0]);
    MPI_Recv_init(block[1], 1000, MPI_CHAR, (rank + size - 1) % size, 0, ring, &requests[1]);
    for (int step = 0; step < 20; step++) {
        double sum = rank;
        MPI_Startall(2, requests);
        MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
        if (rank == 1 || rank == 3)
            MPI_Sendrecv(block[0], 1 << 17, MPI_DOUBLE, 4 - rank, 1, block[1], 1 << 17, MPI_DOUBLE, 4 - rank, 1, ring,
                         MPI_STATUS_IGNORE);
        usleep(rank == 2 ? 60000 : 10000);
        while (rank == 2 && argc > 1 && step == 3) pause();
        MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_DOUBLE, MPI_SUM, ring);
    }
    MPI_Request_free(&requests[0]);
    MPI_Request_free(&requests[1]);
    MPI_Comm_free(&ring);
    return MPI_Finalize();
}
