/* What outlives the request or the communicator that it came from: buffers, copies and error handlers. */

#include <malloc.h>

#include "check.h"

enum { LONG = 1 << 18, ROUNDS = 64 };

static int next, previous, handled;

static size_t bytes_in_use(void) {
    struct mallinfo2 heap = mallinfo2();
    return heap.uordblks + heap.hblkhd;
}

static void disconnecting_waits_for_freed_requests(void) {
    int *out = blank(LONG), *in = blank(LONG);
    MPI_Comm comm;
    MPI_Request request;
    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    out[LONG - 1] = world_rank;
    MPI_Isend(out, LONG, MPI_INT, next, 0, comm, &request), MPI_Request_free(&request);
    MPI_Irecv(in, LONG, MPI_INT, previous, 0, comm, &request), MPI_Request_free(&request);
    MPI_Comm_disconnect(&comm);
    out[LONG - 1] = UNTOUCHED;
    CHECK(comm == MPI_COMM_NULL && in[LONG - 1] == previous);
    free(out), free(in);
}

static void note(MPI_Comm *comm, int *code, ...) {
    (void)comm;
    handled = class_of(*code);
}

static void a_request_keeps_the_handler_of_its_freed_communicator(void) {
    int pair[2] = {0}, one;
    MPI_Comm first, second;
    MPI_Errhandler handler;
    MPI_Request request;
    MPI_Status status;
    MPI_Comm_create_errhandler(note, &handler);
    MPI_Comm_dup(MPI_COMM_SELF, &first);
    MPI_Comm_set_errhandler(first, handler);
    MPI_Irecv(&one, 1, MPI_INT, 0, 0, first, &request);
    MPI_Send(pair, 2, MPI_INT, 0, 0, first);
    MPI_Comm_free(&first);
    MPI_Comm_dup(MPI_COMM_SELF, &second);
    FAILS(MPI_ERR_IN_STATUS, MPI_Waitall(1, &request, &status));
    CHECK(handled == MPI_ERR_TRUNCATE);

    MPI_Comm_set_errhandler(second, handler);
    FAILS(MPI_ERR_BUFFER, MPI_Gatherv(pair, 1, MPI_INT, NULL, (int[]){1}, (int[]){1}, MPI_INT, 0, second));
    MPI_Isendrecv(pair, 1, MPI_INT, 0, 0, &one, 1, MPI_INT, 0, 0, second, &request);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    FAILS(MPI_ERR_REQUEST, MPI_Cancel(&request));
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Comm_free(&second);
}

static void copies_are_freed_once_sent(void) {
    int *data = blank(LONG), *in = blank(LONG), size;
    void *attached;
    MPI_Buffer_attach(MPI_BUFFER_AUTOMATIC, 0);
    MPI_Bsend(data, LONG, MPI_INT, 0, 1, MPI_COMM_SELF);
    size_t before = bytes_in_use();
    for (int round = 0; round < ROUNDS; round++) {
        MPI_Request request;
        MPI_Bsend(data, LONG, MPI_INT, 0, 2, MPI_COMM_SELF);
        MPI_Recv(in, LONG, MPI_INT, 0, 2, MPI_COMM_SELF, MPI_STATUS_IGNORE);
        MPI_Isendrecv_replace(data, LONG, MPI_INT, 0, 3, MPI_PROC_NULL, 3, MPI_COMM_SELF, &request);
        MPI_Request_free(&request);
        MPI_Recv(in, LONG, MPI_INT, 0, 3, MPI_COMM_SELF, MPI_STATUS_IGNORE);
    }
    CHECK(bytes_in_use() < before + ROUNDS / 2 * LONG * sizeof(int));
    MPI_Recv(in, LONG, MPI_INT, 0, 1, MPI_COMM_SELF, MPI_STATUS_IGNORE);
    MPI_Buffer_detach(&attached, &size);
    free(data), free(in);
}

int main(void) {
    start();
    next = (world_rank + 1) % world_size, previous = (world_rank + world_size - 1) % world_size;
    disconnecting_waits_for_freed_requests();
    a_request_keeps_the_handler_of_its_freed_communicator();
    copies_are_freed_once_sent();
    return finish();
}
