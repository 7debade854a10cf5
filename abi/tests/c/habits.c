/* What programs do because MPICH lets them, though the standard does not. The test passes on MPICH too.
 *
 *   habits statuses|unpacking|counts|exchanges */

#include "check.h"

#define WORLD MPI_COMM_WORLD

/* Only MPI_Waitall sets the error field of a request that has succeeded. */
static void statuses(void) {
    enum way { WAITALL, TESTALL, WAITSOME, TESTSOME, WAYS };
    for (enum way way = WAITALL; way < WAYS; way++) {
        int in, out = 1, flag = 0, done = 0, count, indices[3];
        MPI_Request requests[3];
        MPI_Status status[3] = {{.MPI_ERROR = UNTOUCHED}, {.MPI_ERROR = UNTOUCHED}, {.MPI_ERROR = UNTOUCHED}};
        MPI_Irecv(&in, 1, MPI_INT, world_rank, 0, WORLD, &requests[0]);
        MPI_Isend(&out, 1, MPI_INT, world_rank, 0, WORLD, &requests[1]);
        MPI_Ibarrier(WORLD, &requests[2]);
        if (way == WAITALL)
            MPI_Waitall(3, requests, status);
        while (way == TESTALL && !flag)
            MPI_Testall(3, requests, &flag, status);
        for (; way >= WAITSOME && done < 3; done += count)
            (way == WAITSOME ? MPI_Waitsome : MPI_Testsome)(3, requests, &count, indices, status);
        for (int i = 0; i < 3; i++)
            CHECK(status[i].MPI_ERROR == (way == WAITALL ? MPI_SUCCESS : UNTOUCHED));
    }
}

/* The count is the room that there is, as in a receive. */
static void unpacking(int is_mpich) {
    int packed[100] = {1, 2, 3, 4, 5}, *in = blank(100), position = 0;
    MPI_Datatype spaced;
    MPI_Type_vector(2, 1, 2, MPI_INT, &spaced);
    MPI_Type_commit(&spaced);
    MPI_Unpack(packed, 12, &position, in, 100, MPI_INT, WORLD);
    CHECK(position == 12 && in[2] == 3 && in[3] == UNTOUCHED);
    position = 0, in = blank(100);
    MPI_Unpack(packed, 12, &position, in, 10, spaced, WORLD);
    CHECK(position == 12 && in[2] == 2 && in[3] == 3 && in[5] == UNTOUCHED);
    position = 0, in = blank(100);
    MPI_Unpack(packed, 0, &position, in, 1, MPI_INT, WORLD);
    CHECK(position == 0 && in[0] == UNTOUCHED);

    /* In these, MPICH goes on to read what lies past the end. */
    position = 8;
    MPI_Unpack(packed, 16, &position, in, 50, MPI_INT, WORLD);
    CHECK(in[0] == 3 && in[1] == 4 && (is_mpich || (position == 16 && in[2] == UNTOUCHED)));
    MPI_Aint size = 0, read = 0;
    char external[100] = "";
    in = blank(100);
    MPI_Pack_external("external32", packed, 3, MPI_INT, external, sizeof external, &size);
    MPI_Unpack_external("external32", external, size, &read, in, 10, spaced);
    CHECK(in[2] == 2 && in[3] == 3 && (is_mpich || (read == size && in[5] == UNTOUCHED)));
}

/* The datatype of no elements is not looked at. */
static void counts(int is_mpich) {
    int out[1], in[1], zeros[MAX_RANKS] = {0}, size;
    static char attached[1000];
    MPI_Datatype uncommitted, types[MAX_RANKS], unset[MAX_RANKS] = {0};
    MPI_Type_contiguous(2, MPI_INT, &uncommitted);
    MPI_Buffer_attach(attached, sizeof attached);
    for (int is_null = 0; is_null < 2; is_null++) {
        MPI_Datatype type = is_null ? MPI_DATATYPE_NULL : uncommitted;
        MPI_Request requests[2];
        MPI_Status status[2];
        MPI_Message message;
        for (int rank = 0; rank < world_size; rank++)
            types[rank] = type;
        MPI_Irecv(in, 0, type, world_rank, 0, WORLD, &requests[0]);
        MPI_Issend(out, 0, type, world_rank, 0, WORLD, &requests[1]);
        MPI_Waitall(2, requests, status);
        MPI_Recv_init(in, 0, type, world_rank, 0, WORLD, &requests[0]);
        MPI_Start(&requests[0]);
        MPI_Send(out, 0, type, world_rank, 0, WORLD);
        MPI_Wait(&requests[0], status);
        MPI_Request_free(&requests[0]);
        MPI_Bsend(out, 0, type, world_rank, 0, WORLD);
        MPI_Mprobe(world_rank, 0, WORLD, &message, status);
        MPI_Mrecv(in, 0, type, &message, status);
        MPI_Sendrecv(out, 0, type, world_rank, 0, in, 0, type, world_rank, 0, WORLD, status);
        MPI_Sendrecv_replace(in, 0, type, world_rank, 0, world_rank, 0, WORLD, status);
        MPI_Bcast(in, 0, type, 0, WORLD);
        MPI_Alltoallw(out, zeros, zeros, types, in, zeros, zeros, types, WORLD);
    }
    MPI_Alltoallw(out, zeros, zeros, unset, in, zeros, zeros, unset, WORLD);
    MPI_Buffer_detach(&(void *){NULL}, &size);
    if (is_mpich)
        return;

    /* MPICH checks the type in the other calls. Here the rule has no exceptions. */
    EACH_FORM {
        COLLECTIVE(Gather, gather, out, 0, uncommitted, in, 0, uncommitted, 0, WORLD);
        COLLECTIVE(Alltoallv, alltoallv, out, zeros, zeros, uncommitted, in, zeros, zeros, uncommitted, WORLD);
        COLLECTIVE(Allreduce, allreduce, out, in, 0, uncommitted, MPI_SUM, WORLD);
    }
    MPI_Pack(out, 0, uncommitted, in, 0, &(int){0}, WORLD);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    FAILS(MPI_ERR_TYPE, MPI_Bcast(in, 1, uncommitted, 0, WORLD));
}

/* An exchange with MPI_PROC_NULL is a lone receive or a lone send, and can be cancelled as one. */
static void exchanges(int is_mpich) {
    int out = 1, in = UNTOUCHED, flag = 0;
    MPI_Request request;
    MPI_Status status;
    MPI_Isendrecv(&out, 1, MPI_INT, MPI_PROC_NULL, 0, &in, 1, MPI_INT, world_rank, 0, WORLD, &request);
    MPI_Cancel(&request);
    MPI_Wait(&request, &status);
    CHECK(QUERY(MPI_Test_cancelled, &status) && in == UNTOUCHED);
    MPI_Isendrecv_replace(&in, 1, MPI_INT, MPI_PROC_NULL, 0, world_rank, 0, WORLD, &request);
    MPI_Cancel(&request);
    MPI_Wait(&request, &status);
    CHECK(QUERY(MPI_Test_cancelled, &status) && in == UNTOUCHED);
    if (is_mpich)
        return;

    /* MPICH cancels no sends. */
    enum { LONG = 1 << 20 };
    MPI_Isendrecv(blank(LONG), LONG, MPI_INT, world_rank, 0, &in, 1, MPI_INT, MPI_PROC_NULL, 0, WORLD, &request);
    MPI_Cancel(&request);
    while (!flag)
        MPI_Request_get_status(request, &flag, &status);
    CHECK(QUERY(MPI_Test_cancelled, &status) && status.MPI_SOURCE == MPI_PROC_NULL);
    MPI_Wait(&request, &status);
    CHECK(QUERY(MPI_Test_cancelled, &status));
}

int main(int argc, char **argv) {
    char version[MPI_MAX_LIBRARY_VERSION_STRING];
    CHECK(argc == 2);
    start();
    MPI_Get_library_version(version, &(int){0});
    int is_mpich = !strncmp(version, "MPICH", 5);
    if (!strcmp(argv[1], "statuses")) statuses();
    else if (!strcmp(argv[1], "unpacking")) unpacking(is_mpich);
    else if (!strcmp(argv[1], "counts")) counts(is_mpich);
    else exchanges(is_mpich);
    return finish();
}
