/* Buffered sends, matched probes, generalized requests, and communicators made without blocking or without everyone. */

#include "check.h"

enum { LONG = 1 << 18 };

static int next, previous;

static void buffered(void) {
    int size = LONG * sizeof(int) + MPI_BSEND_OVERHEAD, *data = blank(LONG), *into = blank(LONG);
    void *buffer = malloc(size), *detached;
    MPI_Comm comm;
    MPI_Request request;
    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
    FAILS(MPI_ERR_BUFFER, MPI_Bsend(data, 1, MPI_INT, next, 0, comm));
    MPI_Buffer_attach(buffer, size);
    FAILS(MPI_ERR_BUFFER, MPI_Bsend(data, LONG + 1, MPI_INT, next, 0, comm));

    /* Each send ends before its receive is posted, and has its own copy of the data. */
    MPI_Bsend_init(data, LONG, MPI_INT, next, 0, comm, &request);
    for (int round = 0; round < 3; round++) {
        data[LONG - 1] = round;
        CHECK(MPI_Start(&request) == MPI_SUCCESS && MPI_Wait(&request, MPI_STATUS_IGNORE) == MPI_SUCCESS);
        data[LONG - 1] = UNTOUCHED;
        MPI_Recv(into, LONG, MPI_INT, previous, 0, comm, MPI_STATUS_IGNORE);
        CHECK(into[LONG - 1] == round);
        MPI_Buffer_flush();
    }
    MPI_Request_free(&request);

    MPI_Comm_attach_buffer(comm, MPI_BUFFER_AUTOMATIC, 0);
    for (data[0] = 0; data[0] < 3; data[0]++)
        CHECK(MPI_Bsend_c(data, LONG, MPI_INT, next, 0, comm) == MPI_SUCCESS);
    MPI_Comm_iflush_buffer(comm, &request);
    for (int round = 0; round < 3; round++) {
        MPI_Recv(into, LONG, MPI_INT, previous, 0, comm, MPI_STATUS_IGNORE);
        CHECK(into[0] == round);
    }
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK(QUERY(MPI_Comm_detach_buffer, comm, &detached) == 0 && detached == MPI_BUFFER_AUTOMATIC);
    CHECK(QUERY(MPI_Buffer_detach, &detached) == size && detached == buffer);
}

static void matched(void) {
    int values[2] = {1, 2}, first, second, is_done = 0;
    MPI_Request sends[2], request;
    MPI_Message message;
    MPI_Status status;
    for (int i = 0; i < 2; i++)
        MPI_Issend(&values[i], 1, MPI_INT, next, 4, MPI_COMM_WORLD, &sends[i]);
    MPI_Mprobe(MPI_ANY_SOURCE, 4, MPI_COMM_WORLD, &message, &status);
    MPI_Recv(&second, 1, MPI_INT, previous, 4, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Imrecv(&first, 1, MPI_INT, &message, &request);
    while (!is_done)
        MPI_Request_get_status(request, &is_done, &status);
    CHECK(first == 1 && second == 2 && message == MPI_MESSAGE_NULL && QUERY(MPI_Status_get_tag, &status) == 4);
    MPI_Wait(&request, &status);
    CHECK(status.MPI_SOURCE == previous && QUERY(MPI_Get_count, &status, MPI_INT) == 1);
    MPI_Waitall(2, sends, MPI_STATUSES_IGNORE);

    MPI_Issend(NULL, 0, MPI_INT, 0, 0, MPI_COMM_SELF, &request);
    MPI_Probe(0, 0, MPI_COMM_SELF, &status);
    MPI_Cancel(&request);
    MPI_Request_get_status(request, &is_done, &status);
    CHECK(is_done && QUERY(MPI_Test_cancelled, &status));
    MPI_Request_free(&request);

    MPI_Improbe(MPI_PROC_NULL, 0, MPI_COMM_WORLD, &is_done, &message, &status);
    CHECK(is_done && message == MPI_MESSAGE_NO_PROC);
    MPI_Mrecv(&first, 1, MPI_INT, &message, &status);
    CHECK(status.MPI_SOURCE == MPI_PROC_NULL && message == MPI_MESSAGE_NULL);
}

static int query(void *log, MPI_Status *status) {
    strcat(log, "q");
    return MPI_Status_set_elements(status, MPI_DOUBLE_INT, 3);
}

static int release(void *log) { return strcat(log, "f"), MPI_SUCCESS; }

static int cancel(void *log, int is_complete) { return strcat(log, is_complete ? "C" : "c"), MPI_SUCCESS; }

static void generalized(void) {
    char log[16] = "";
    int flag;
    MPI_Request request, copy;
    MPI_Status status;
    MPI_Grequest_start(query, release, cancel, log, &request);
    MPI_Test(&request, &flag, &status);
    MPI_Cancel(&request);
    MPI_Grequest_complete(request);
    MPI_Cancel(&request);
    MPI_Wait(&request, &status);
    CHECK(!flag && strcmp(log, "cCqf") == 0 && QUERY(MPI_Get_count, &status, MPI_BYTE) == 20);

    MPI_Grequest_start(query, release, cancel, log, &request);
    copy = request;
    MPI_Request_free(&request);
    CHECK(strlen(log) == 4);
    MPI_Grequest_complete(copy);
    CHECK(strcmp(log, "cCqff") == 0);
}

static int sum_of_ranks(MPI_Comm comm) {
    int sum;
    MPI_Allreduce(&world_rank, &sum, 1, MPI_INT, MPI_SUM, comm);
    MPI_Comm_free(&comm);
    return sum;
}

static void communicators(void) {
    MPI_Comm copies[2], comm;
    MPI_Request requests[2];
    MPI_Group world, alike, others;
    int total = world_size * (world_size - 1) / 2, own = 0;
    MPI_Comm_idup(MPI_COMM_WORLD, &copies[0], &requests[0]);
    MPI_Comm_idup(MPI_COMM_WORLD, &copies[1], &requests[1]);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    CHECK(QUERY(MPI_Comm_compare, copies[0], copies[1]) == MPI_CONGRUENT && sum_of_ranks(copies[1]) == total);

    for (int rank = world_rank % 2; rank < world_size; rank += 2)
        own += rank;
    MPI_Comm_group(MPI_COMM_WORLD, &world);
    MPI_Group_range_incl(world, 1, (int[][3]){{world_rank % 2, world_size - 1, 2}}, &alike);
    MPI_Group_difference(world, alike, &others);
    MPI_Comm_create_group(MPI_COMM_WORLD, alike, 3, &comm);
    CHECK(sum_of_ranks(comm) == own);
    MPI_Comm_create_from_group(alike, "alike", MPI_INFO_NULL, MPI_ERRORS_ABORT, &comm);
    CHECK(sum_of_ranks(comm) == own);
    MPI_Intercomm_create_from_groups(alike, 0, others, 0, "both", MPI_INFO_NULL, MPI_ERRORS_ABORT, &comm);
    CHECK(world_size == 1 ? comm == MPI_COMM_NULL : sum_of_ranks(comm) == total - own);
}

int main(void) {
    start();
    next = (world_rank + 1) % world_size, previous = (world_rank + world_size - 1) % world_size;
    buffered();
    matched();
    generalized();
    communicators();
    return finish();
}
