/* Bad arguments come back as errors of the right class, through the right handler. */

#include <limits.h>

#include "check.h"

static MPI_Comm comm;
static int a[MAX_RANKS], b[MAX_RANKS];

static void handlers_and_strings(void) {
    MPI_Errhandler handler;
    MPI_Comm child;
    MPI_Comm_get_errhandler(MPI_COMM_WORLD, &handler);
    CHECK(handler == MPI_ERRORS_ARE_FATAL);
    MPI_Comm_split(comm, 0, 0, &child);
    MPI_Comm_get_errhandler(child, &handler);
    CHECK(handler == MPI_ERRORS_RETURN);
    MPI_Errhandler_free(&handler);
    CHECK(handler == MPI_ERRHANDLER_NULL);
    FAILS(MPI_ERR_ERRHANDLER, MPI_Comm_set_errhandler(child, handler));
    MPI_Comm_free(&child);

    char text[MPI_MAX_ERROR_STRING];
    int code = MPI_Send(a, -3, MPI_INT, 0, 0, comm), length;
    MPI_Error_string(code, text, &length);
    CHECK(code <= MPI_ERR_LASTCODE && length == (int)strlen(text) && strstr(text, "MPI_Send: count is -3"));
    for (int i = 0; i < 300; i++)
        FAILS(MPI_ERR_TAG, MPI_Send(a, 1, MPI_INT, 0, -5, comm));
    MPI_Error_string(code, text, &length);
    CHECK(class_of(code) == MPI_ERR_COUNT && strstr(text, "count"));
    for (int class = MPI_SUCCESS; class <= 53; class++)
        CHECK(class_of(class) == class && MPI_Error_string(class, text, &length) == MPI_SUCCESS && length > 0);
}

static void point_to_point(void) {
    MPI_Datatype raw;
    MPI_Request request;
    MPI_Type_contiguous(2, MPI_INT, &raw);
    FAILS(MPI_ERR_TYPE, MPI_Send(a, 1, raw, 0, 0, comm));
    FAILS(MPI_ERR_TYPE, MPI_Send(a, 1, MPI_DATATYPE_NULL, 0, 0, comm));
    FAILS(MPI_ERR_TYPE, MPI_Send(a, 1, (MPI_Datatype)MPI_SUM, 0, 0, comm));
    FAILS(MPI_ERR_BUFFER, MPI_Send(NULL, 1, MPI_INT, 0, 0, comm));
    FAILS(MPI_ERR_BUFFER, MPI_Send(MPI_IN_PLACE, 1, MPI_INT, 0, 0, comm));
    FAILS(MPI_ERR_RANK, MPI_Send(a, 1, MPI_INT, world_size, 0, comm));
    FAILS(MPI_ERR_RANK, MPI_Send(a, 1, MPI_INT, MPI_ANY_SOURCE, 0, comm));
    FAILS(MPI_ERR_TAG, MPI_Send(a, 1, MPI_INT, 0, MPI_ANY_TAG, comm));
    FAILS(MPI_ERR_RANK, MPI_Recv(a, 1, MPI_INT, -9, 0, comm, MPI_STATUS_IGNORE));
    FAILS(MPI_ERR_TAG, MPI_Irecv(a, 1, MPI_INT, 0, -9, comm, &request));
    FAILS(MPI_ERR_RANK, MPI_Probe(world_size, 0, comm, MPI_STATUS_IGNORE));
    FAILS(MPI_ERR_ARG, MPI_Isend(a, 1, MPI_INT, 0, 0, comm, NULL));
#ifndef MPI_ABI
    FAILS(MPI_ERR_ARG, MPI_Recv(a, 1, MPI_INT, 0, 0, comm, NULL));
#endif

    /* A call that fails leaves no half of itself behind. */
    MPI_Status status;
    FAILS(MPI_ERR_RANK, MPI_Sendrecv(a, 1, MPI_INT, world_size, 0, b, 1, MPI_INT, world_rank, 0, comm, &status));
    FAILS(MPI_ERR_RANK, MPI_Sendrecv(a, 1, MPI_INT, world_rank, 0, b, 1, MPI_INT, world_size, 0, comm, &status));
    a[0] = 5;
    MPI_Sendrecv(a, 1, MPI_INT, world_rank, 0, b + 1, 1, MPI_INT, world_rank, 0, comm, MPI_STATUS_IGNORE);
    CHECK(b[0] == 0 && b[1] == 5);
}

static void collectives(void) {
    MPI_Comm made;
    int negative[MAX_RANKS] = {-1};
    FAILS(MPI_ERR_ROOT, MPI_Bcast(a, 1, MPI_INT, world_size, comm));
    FAILS(MPI_ERR_ROOT, MPI_Bcast(a, 1, MPI_INT, MPI_ROOT, comm));
    FAILS(MPI_ERR_ROOT, MPI_Reduce(a, b, 1, MPI_INT, MPI_SUM, MPI_PROC_NULL, comm));
    FAILS(MPI_ERR_COUNT, MPI_Allgatherv(a, 0, MPI_INT, b, negative, a, MPI_INT, comm));
    FAILS(MPI_ERR_ARG, MPI_Allgatherv(a, 0, MPI_INT, b, NULL, a, MPI_INT, comm));
    FAILS(MPI_ERR_OP, MPI_Allreduce(a, b, 1, MPI_FLOAT, MPI_BAND, comm));
    FAILS(MPI_ERR_OP, MPI_Allreduce(a, b, 1, MPI_INT, MPI_MAXLOC, comm));
    FAILS(MPI_ERR_OP, MPI_Allreduce(a, b, 1, MPI_INT, MPI_REPLACE, comm));
    FAILS(MPI_ERR_OP, MPI_Scan(a, b, 1, MPI_INT, MPI_OP_NULL, comm));
    FAILS(MPI_ERR_BUFFER, MPI_Allreduce(a, a, 1, MPI_INT, MPI_SUM, comm));
    FAILS(MPI_ERR_BUFFER, MPI_Alltoall(a, 1, MPI_INT, a, 1, MPI_INT, comm));
    FAILS(MPI_ERR_BUFFER, MPI_Allreduce(a, MPI_IN_PLACE, 1, MPI_INT, MPI_SUM, comm));
    FAILS(MPI_ERR_TOPOLOGY, MPI_Neighbor_alltoall(a, 1, MPI_INT, b, 1, MPI_INT, comm));
    FAILS(MPI_ERR_TOPOLOGY, MPI_Cartdim_get(comm, a));
    FAILS(MPI_ERR_COMM, MPI_Comm_remote_size(comm, a));
    FAILS(MPI_ERR_ARG, MPI_Comm_split(comm, -2, 0, &made));
    FAILS(MPI_ERR_KEYVAL, MPI_Comm_get_attr(comm, MPI_KEYVAL_INVALID, a, b));
    CHECK(MPI_Cart_create(comm, 1, (int[]){world_size + 1}, a, 0, &made) != MPI_SUCCESS);
    CHECK(MPI_Allreduce(NULL, NULL, 0, MPI_INT, MPI_SUM, comm) == MPI_SUCCESS);
    FAILS(MPI_ERR_TRUNCATE, MPI_Pack(a, 2, MPI_INT, b, 7, (int[]){0}, comm));
}

/* These have no communicator to go by. */
static void handles(void) {
    MPI_Comm world = MPI_COMM_WORLD, gone, copy;
    MPI_Comm_dup(MPI_COMM_SELF, &copy);
    gone = copy;
    MPI_Comm_free(&copy);
    FAILS(MPI_ERR_COMM, MPI_Barrier(gone));
    FAILS(MPI_ERR_COMM, MPI_Barrier(MPI_COMM_NULL));
    FAILS(MPI_ERR_COMM, MPI_Comm_free(&world));
    intptr_t near = (intptr_t)MPI_COMM_WORLD;
    intptr_t made_up[] = {0, 1, -1, 12345, INT_MAX, INT_MIN, (intptr_t)MPI_INT, near + 2, near + 128, near + 256};
    for (int i = 0; i < LENGTH(made_up); i++) {
        MPI_Request request = (MPI_Request)made_up[i];
        FAILS(MPI_ERR_COMM, MPI_Comm_rank((MPI_Comm)made_up[i], a));
        FAILS(MPI_ERR_REQUEST, MPI_Wait(&request, MPI_STATUS_IGNORE));
        FAILS(MPI_ERR_REQUEST, MPI_Waitall(1, &request, MPI_STATUSES_IGNORE));
    }

    MPI_Datatype type = MPI_INT;
    MPI_Op op = MPI_SUM;
    FAILS(MPI_ERR_TYPE, MPI_Type_free(&type));
    FAILS(MPI_ERR_OP, MPI_Op_free(&op));
    FAILS(MPI_ERR_ARG, MPI_Op_create(NULL, 1, &op));
    FAILS(MPI_ERR_COUNT, MPI_Type_contiguous(-1, MPI_INT, &type));
    FAILS(MPI_ERR_ARG, MPI_Type_create_hvector(9, 1, LONG_MAX / 2, MPI_INT, &type));
    FAILS(MPI_ERR_ARG, MPI_Type_create_subarray(1, (int[]){4}, (int[]){3}, (int[]){2}, MPI_ORDER_C, MPI_INT, &type));
    FAILS(MPI_ERR_DIMS, MPI_Dims_create(7, 2, (int[]){2, 0}));
    FAILS(MPI_ERR_ARG, MPI_Error_class(-1, a));
    FAILS(MPI_ERR_NO_MEM, MPI_Alloc_mem(LONG_MAX, MPI_INFO_NULL, a));

    MPI_Group group, result;
    MPI_Comm_group(comm, &group);
    FAILS(MPI_ERR_GROUP, MPI_Group_size(MPI_GROUP_NULL, a));
    FAILS(MPI_ERR_RANK, MPI_Group_incl(group, 1, &world_size, &result));
    FAILS(MPI_ERR_RANK, MPI_Group_incl(group, 2, (int[]){0, 0}, &result));
    FAILS(MPI_ERR_ARG, MPI_Group_range_incl(group, 1, (int[][3]){{0, 0, 0}}, &result));

    MPI_Request request = MPI_REQUEST_NULL;
    FAILS(MPI_ERR_REQUEST, MPI_Start(&request));
    FAILS(MPI_ERR_REQUEST, MPI_Request_free(&request));
    MPI_Recv_init(a, 1, MPI_INT, world_rank, 3, comm, &request);
    MPI_Start(&request);
    FAILS(MPI_ERR_REQUEST, MPI_Start(&request));
    MPI_Cancel(&request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Request_free(&request);
    FAILS(MPI_ERR_OTHER, MPI_Init(NULL, NULL));
}

int main(void) {
    start();
    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
    handlers_and_strings();
    point_to_point();
    collectives();

    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    handles();
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_ARE_FATAL);
    FAILS(MPI_ERR_COMM, MPI_Barrier(MPI_COMM_NULL));
    return finish();
}
