/* Sends and receives around a ring, in every mode and form. */

#include "check.h"

#define WORLD MPI_COMM_WORLD

static int next, previous;

static int *outgoing(int count) {
    int *data = blank(count);
    for (int i = 0; i < count; i++)
        data[i] = datum(world_rank, next, i);
    return data;
}

/* Checks that `count` ints have arrived `stride` apart, and that nothing else up to `room` has changed. */
static void check_incoming(const int *data, int count, int stride, int room) {
    for (int i = 0; i < room; i++)
        CHECK(data[i] == (i % stride == 0 && i / stride < count ? datum(previous, world_rank, i / stride) : UNTOUCHED));
}

static void check_status(const MPI_Status *status, int source, int tag, int count) {
    CHECK(status->MPI_SOURCE == source && status->MPI_TAG == tag);
    CHECK(QUERY(MPI_Get_count, status, MPI_INT) == count);
    CHECK(QUERY(MPI_Test_cancelled, status) == 0);
}

static void modes(int count, int stride) {
    __typeof__(MPI_Send) *blocking[] = {MPI_Send, MPI_Ssend, MPI_Rsend};
    __typeof__(MPI_Isend) *deferred[] = {MPI_Isend,     MPI_Issend,     MPI_Irsend,
                                         MPI_Send_init, MPI_Ssend_init, MPI_Rsend_init};
    int room = (count + 1) * stride, *out = outgoing(count);
    for (int tag = 0; tag < 9; tag++) {
        int *in = blank(room);
        MPI_Request receive, send = MPI_REQUEST_NULL;
        MPI_Status status;
        MPI_Datatype spaced = committed_resized(MPI_INT, 0, stride * sizeof(int));
        MPI_Irecv(in, count + 1, spaced, tag % 2 ? MPI_ANY_SOURCE : previous, tag % 3 ? tag : MPI_ANY_TAG,
                  WORLD, &receive);
        MPI_Type_free(&spaced);
        MPI_Barrier(WORLD);
        if (tag < 3)
            blocking[tag](out, count, MPI_INT, next, tag, WORLD);
        else
            deferred[tag - 3](out, count, MPI_INT, next, tag, WORLD, &send);
        if (tag >= 6)
            MPI_Start(&send);
        MPI_Wait(&receive, &status);
        MPI_Wait(&send, MPI_STATUS_IGNORE);
        if (tag >= 6)
            MPI_Request_free(&send);
        check_status(&status, previous, tag, count);
        check_incoming(in, count, stride, room);
        free(in);
    }
    free(out);
}

static void exchanges(int count) {
    for (int way = 0; way < 4; way++) {
        int *out = outgoing(count), *in = blank(count);
        MPI_Request request;
        MPI_Status status;
        if (way == 0)
            MPI_Sendrecv(out, count, MPI_INT, next, 1, in, count, MPI_INT, previous, 1, WORLD, &status);
        else if (way == 1)
            MPI_Sendrecv_replace(out, count, MPI_INT, next, 1, previous, 1, WORLD, &status);
        else if (way == 2)
            MPI_Isendrecv(out, count, MPI_INT, next, 1, in, count, MPI_INT, previous, 1, WORLD, &request);
        else
            MPI_Isendrecv_replace(out, count, MPI_INT, next, 1, previous, 1, WORLD, &request);
        if (way >= 2)
            MPI_Wait(&request, &status);
        check_incoming(way % 2 ? out : in, count, 1, count);
        check_status(&status, previous, 1, count);
        free(out), free(in);
    }
}

/* Long and short messages must not overtake each other, and a probe must see the one that is received next. */
static void probes_keep_order(void) {
    int counts[] = {300000, 1, 20000, 0, 300000, 5}, *out = outgoing(counts[0]);
    MPI_Request sends[LENGTH(counts)];
    for (int tag = 0; tag < LENGTH(counts); tag++)
        MPI_Isend(out, counts[tag], MPI_INT, next, tag, WORLD, &sends[tag]);
    for (int tag = 0; tag < LENGTH(counts); tag++) {
        int *in = blank(counts[tag]), found = tag % 2;
        MPI_Status status;
        if (found)
            MPI_Probe(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &status);
        while (!found)
            MPI_Iprobe(previous, MPI_ANY_TAG, WORLD, &found, &status);
        check_status(&status, previous, tag, counts[tag]);
        MPI_Iprobe(previous, 99, WORLD, &found, MPI_STATUS_IGNORE);
        CHECK(!found);
        MPI_Recv(in, counts[tag], MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, MPI_STATUS_IGNORE);
        check_incoming(in, counts[tag], 1, counts[tag]);
        free(in);
    }
    MPI_Waitall(LENGTH(sends), sends, MPI_STATUSES_IGNORE);
    free(out);
}

static void synchronous_send_waits_for_its_receive(void) {
    MPI_Request send;
    int done;
    MPI_Issend(NULL, 0, MPI_INT, next, 0, WORLD, &send);
    MPI_Barrier(WORLD);
    MPI_Test(&send, &done, MPI_STATUS_IGNORE);
    CHECK(!done);
    MPI_Barrier(WORLD);
    MPI_Recv(NULL, 0, MPI_INT, previous, 0, WORLD, MPI_STATUS_IGNORE);
    MPI_Wait(&send, MPI_STATUS_IGNORE);
}

static void null_process(void) {
    int value = UNTOUCHED, found;
    MPI_Status statuses[6];
    MPI_Request requests[3];
    MPI_Send(&value, 1, MPI_INT, MPI_PROC_NULL, 0, WORLD);
    MPI_Recv(&value, 1, MPI_INT, MPI_PROC_NULL, 0, WORLD, &statuses[0]);
    MPI_Probe(MPI_PROC_NULL, 0, WORLD, &statuses[1]);
    MPI_Iprobe(MPI_PROC_NULL, 0, WORLD, &found, &statuses[2]);
    MPI_Irecv(&value, 1, MPI_INT, MPI_PROC_NULL, 0, WORLD, &requests[0]);
    MPI_Recv_init(&value, 1, MPI_INT, MPI_PROC_NULL, 0, WORLD, &requests[1]);
    MPI_Issend(&found, 1, MPI_INT, MPI_PROC_NULL, 0, WORLD, &requests[2]);
    MPI_Start(&requests[1]);
    MPI_Waitall(3, requests, &statuses[3]);
    MPI_Request_free(&requests[1]);
    CHECK(found && value == UNTOUCHED);
    for (int i = 0; i < 5; i++)
        check_status(&statuses[i], MPI_PROC_NULL, MPI_ANY_TAG, 0);
}

/* A message that is too long is an error for the receiver alone, and stays inside the buffer. */
static void truncation(int count) {
    int *out = outgoing(count), *in = blank(count), room = count / 2;
    MPI_Comm comm;
    MPI_Request sends[3], receives[2];
    MPI_Status statuses[2];
    MPI_Comm_dup(WORLD, &comm);
    MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
    for (int tag = 0; tag < 3; tag++)
        MPI_Isend(out, count, MPI_INT, next, tag, comm, &sends[tag]);

    FAILS(MPI_ERR_TRUNCATE, MPI_Recv(in, room, MPI_INT, previous, 0, comm, &statuses[0]));
    CHECK(statuses[0].MPI_SOURCE == previous && statuses[0].MPI_TAG == 0);
    MPI_Irecv(in, room, MPI_INT, previous, 1, comm, &receives[0]);
    FAILS(MPI_ERR_TRUNCATE, MPI_Wait(&receives[0], MPI_STATUS_IGNORE));
    CHECK(receives[0] == MPI_REQUEST_NULL);
    MPI_Irecv(NULL, 0, MPI_INT, MPI_PROC_NULL, 0, comm, &receives[0]);
    MPI_Irecv(in, room, MPI_INT, previous, 2, comm, &receives[1]);
    statuses[0].MPI_ERROR = UNTOUCHED;
    CHECK(MPI_Waitall(2, receives, statuses) == MPI_ERR_IN_STATUS);
    CHECK(statuses[0].MPI_ERROR == MPI_SUCCESS && class_of(statuses[1].MPI_ERROR) == MPI_ERR_TRUNCATE);

    CHECK(MPI_Waitall(3, sends, MPI_STATUSES_IGNORE) == MPI_SUCCESS);
    check_incoming(in, room, 1, count);
    MPI_Comm_free(&comm);
    free(out), free(in);
}

int main(void) {
    start();
    next = (world_rank + 1) % world_size;
    previous = (world_rank + world_size - 1) % world_size;
    int counts[] = {0, 1, 1000, 5001, 300007};
    for (int i = 0; i < LENGTH(counts); i++) {
        modes(counts[i], 1);
        modes(counts[i], 3);
        exchanges(counts[i]);
        if (counts[i] > 0)
            truncation(counts[i]);
    }
    probes_keep_order();
    synchronous_send_waits_for_its_receive();
    null_process();
    return finish();
}
