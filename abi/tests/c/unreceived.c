/* Rank 0 finalizes with sends that rank 1 never receives, of the kind that the argument names. */

#include "check.h"
#include <unistd.h>

enum { LONG = 1 << 20, TAG = 7 };

int main(int argc, char **argv) {
    static char data[LONG], attached[LONG + MPI_BSEND_OVERHEAD];
    MPI_Request request;
    start();
    CHECK(argc == 2);
    const char *kind = argv[1];
    if (!strcmp(kind, "cancelled")) {
        /* A send can be cancelled though its receiver has long been in MPI_Finalize. */
        if (world_rank == 0) {
            MPI_Status status;
            MPI_Issend(data, 1, MPI_BYTE, 1, TAG, MPI_COMM_WORLD, &request);
            for (double since = MPI_Wtime(); MPI_Wtime() - since < 0.3;)
                CHECK(MPI_Test(&request, &query_result, &status) == MPI_SUCCESS && !query_result);
            MPI_Cancel(&request);
            MPI_Wait(&request, &status);
            CHECK(QUERY(MPI_Test_cancelled, &status));
        }
    } else if (!strcmp(kind, "received")) {
        /* A freed receive still takes its message while both ranks finalize. */
        data[LONG - 1] = world_rank == 0;
        usleep(world_rank == 0 ? 300000 : 0);
        if (world_rank == 0)
            MPI_Isend(data, LONG, MPI_BYTE, 1, TAG, MPI_COMM_WORLD, &request);
        else
            MPI_Irecv(data, LONG, MPI_BYTE, 0, TAG, MPI_COMM_WORLD, &request);
        MPI_Request_free(&request);
        finish();
        return data[LONG - 1] != 1;
    } else if (world_rank == 1) {
        usleep(!strcmp(kind, "late") ? 300000 : 0);
    } else if (!strcmp(kind, "buffered")) {
        MPI_Buffer_attach(attached, sizeof attached);
        MPI_Bsend(data, LONG, MPI_BYTE, 1, TAG, MPI_COMM_WORLD);
    } else if (!strcmp(kind, "short")) {
        for (int i = 0; i < 50000; i++) {
            MPI_Isend(data, 2, MPI_BYTE, 1, TAG, MPI_COMM_WORLD, &request);
            MPI_Request_free(&request);
        }
    } else {
        MPI_Isend(data, LONG, MPI_BYTE, 1, TAG, MPI_COMM_WORLD, &request);
        if (strcmp(kind, "forgotten"))
            MPI_Request_free(&request);
    }
    return finish();
}
