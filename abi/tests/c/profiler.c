/* A profiler sees each of the program's calls once, and none of the library's own. */

#include "check.h"

static int sends, receives, waits, allreduces, sizes;

int MPI_Isend(const void *buf, int count, MPI_Datatype type, int dest, int tag, MPI_Comm comm, MPI_Request *request) {
    return sends++, PMPI_Isend(buf, count, type, dest, tag, comm, request);
}

int MPI_Irecv(void *buf, int count, MPI_Datatype type, int source, int tag, MPI_Comm comm, MPI_Request *request) {
    return receives++, PMPI_Irecv(buf, count, type, source, tag, comm, request);
}

int MPI_Wait(MPI_Request *request, MPI_Status *status) { return waits++, PMPI_Wait(request, status); }

int MPI_Allreduce(const void *in, void *out, int count, MPI_Datatype type, MPI_Op op, MPI_Comm comm) {
    return allreduces++, PMPI_Allreduce(in, out, count, type, op, comm);
}

int MPI_Comm_size(MPI_Comm comm, int *size) { return sizes++, PMPI_Comm_size(comm, size); }

int main(void) {
    start();
    int one = 1, sum;
    MPI_Comm comm;
    MPI_Request requests[2];
    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    MPI_Allreduce(&one, &sum, 1, MPI_INT, MPI_SUM, comm);
    CHECK(sum == world_size);
    MPI_Sendrecv_replace(&one, 1, MPI_INT, world_rank, 0, world_rank, 0, comm, MPI_STATUS_IGNORE);
    MPI_Irecv(&sum, 1, MPI_INT, world_rank, 0, comm, &requests[0]);
    MPI_Isend(&one, 1, MPI_INT, world_rank, 0, comm, &requests[1]);
    MPI_Wait(&requests[0], MPI_STATUS_IGNORE);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    CHECK(sum == 1 && sends == 1 && receives == 1 && waits == 1 && allreduces == 1 && sizes == 1);
    return finish();
}
