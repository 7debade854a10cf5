/* A blocking call advances other operations, however quickly it ends itself.
 *
 * Rank 0 starts an operation and then makes only calls of one kind, none of which has to wait. Rank 1 waits for its own
 * side of the operation, and then makes the file that is named by the argument. */

#include "check.h"
#include <unistd.h>

/* CALLS is below the number after which a rank makes progress even if it has nothing in flight. */
enum { LONG = 1 << 18, CALLS = 200, TAG_EARLY = 1, TAG_LATE = 2 };
enum { SEND, RECEIVE, SYNCHRONOUS, ALLREDUCE, USER_ALLREDUCE, OPERATIONS };
enum { TO_NOBODY, SHORT_SEND, QUEUED_RECEIVE, PROBE, SENDRECV, BARRIER, REDUCE, WAIT, WAITALL, WAITANY, KINDS };

static void add(void *in, void *inout, int *count, MPI_Datatype *type) {
    (void)type;
    for (int i = 0; i < *count; i++)
        ((int *)inout)[i] += ((int *)in)[i];
}

static MPI_Request begin(int operation, int *data, MPI_Op op) {
    MPI_Request request;
    int is_sender = world_rank == (operation != SEND), peer = 1 - world_rank;
    for (int i = 0; i < LONG; i++)
        data[i] = operation < ALLREDUCE ? is_sender * i : world_rank * i;
    if (operation >= ALLREDUCE)
        MPI_Iallreduce(MPI_IN_PLACE, data, LONG, MPI_INT, operation == ALLREDUCE ? MPI_SUM : op, MPI_COMM_WORLD, &request);
    else if (!is_sender)
        MPI_Irecv(data, LONG, MPI_INT, peer, 0, MPI_COMM_WORLD, &request);
    else if (operation == SYNCHRONOUS)
        MPI_Issend(data, 2, MPI_INT, peer, 0, MPI_COMM_WORLD, &request);
    else
        MPI_Isend(data, LONG, MPI_INT, peer, 0, MPI_COMM_WORLD, &request);
    return request;
}

static void call(int kind) {
    int word = 0, other;
    MPI_Request ended;
    if (kind >= WAIT)
        MPI_Isend(&word, 1, MPI_INT, MPI_PROC_NULL, 0, MPI_COMM_WORLD, &ended);
    switch (kind) {
    case TO_NOBODY: MPI_Send(&word, 1, MPI_INT, MPI_PROC_NULL, 0, MPI_COMM_WORLD); break;
    case SHORT_SEND: MPI_Send(&word, 1, MPI_INT, 1, TAG_LATE, MPI_COMM_WORLD); break;
    case QUEUED_RECEIVE: MPI_Recv(&word, 1, MPI_INT, 1, TAG_EARLY, MPI_COMM_WORLD, MPI_STATUS_IGNORE); break;
    case PROBE: MPI_Probe(1, TAG_EARLY, MPI_COMM_WORLD, MPI_STATUS_IGNORE); break;
    case SENDRECV:
        MPI_Sendrecv(&word, 1, MPI_INT, MPI_PROC_NULL, 0, &other, 1, MPI_INT, 1, TAG_EARLY, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        break;
    case BARRIER: MPI_Barrier(MPI_COMM_SELF); break;
    case REDUCE: MPI_Allreduce(&word, &other, 1, MPI_INT, MPI_SUM, MPI_COMM_SELF); break;
    case WAIT: MPI_Wait(&ended, MPI_STATUS_IGNORE); break;
    case WAITALL: MPI_Waitall(1, &ended, &(MPI_Status){0}); break;
    case WAITANY: MPI_Waitany(1, &ended, &other, MPI_STATUS_IGNORE); break;
    }
}

/* Receives the messages with `tag`, up to the one that holds 1. */
static void clear(int tag) {
    for (int word = 0; !word;)
        MPI_Recv(&word, 1, MPI_INT, 1 - world_rank, tag, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

static void check_pair(int operation, int kind, int *data, MPI_Op op, const char *file) {
    for (int i = 0; world_rank == 1 && i <= CALLS; i++)
        MPI_Send(&(int){i == CALLS}, 1, MPI_INT, 0, TAG_EARLY, MPI_COMM_WORLD);
    MPI_Sendrecv(NULL, 0, MPI_INT, 1 - world_rank, 3, NULL, 0, MPI_INT, 1 - world_rank, 3, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    /* Rank 0's start is over before there is anything for it to find. */
    usleep(world_rank * 5000);
    MPI_Request request = begin(operation, data, op);
    for (int calls = 0; world_rank == 0 && unlink(file) != 0; calls++) {
        if (calls == CALLS)
            fprintf(stderr, "operation %d is stuck behind calls of kind %d\n", operation, kind);
        CHECK(calls < CALLS);
        usleep(calls < 50 ? 1000 : 100000);
        call(kind);
    }
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK(operation == SYNCHRONOUS ? data[1] == 1 : data[LONG - 1] == LONG - 1);
    if (world_rank == 1)
        fclose(fopen(file, "w"));
    else
        MPI_Send(&(int){1}, 1, MPI_INT, 1, TAG_LATE, MPI_COMM_WORLD);
    clear(world_rank ? TAG_LATE : TAG_EARLY);
}

/* The last rank to enter a short collective finds all its data there. */
static void check_last_to_arrive(int operation, int *data, MPI_Op op) {
    MPI_Comm comm;
    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    for (int i = 0; i < 8; i++)
        MPI_Barrier(comm);
    usleep(world_rank * 5000);
    MPI_Request request = begin(operation, data, op);
    for (int rounds = 0, has_ended = 0; !has_ended; rounds++) {
        CHECK(rounds < CALLS);
        if (world_rank == 0)
            usleep(10000);
        else
            MPI_Test(&request, &has_ended, MPI_STATUS_IGNORE);
        MPI_Allreduce(MPI_IN_PLACE, &has_ended, 1, MPI_INT, MPI_LOR, comm);
    }
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Comm_free(&comm);
}

/* Even with nothing in flight, a rank that makes such calls answers a peer's cancel in the end. */
static void check_cancel(int kind, const char *file) {
    MPI_Barrier(MPI_COMM_WORLD);
    if (world_rank == 1) {
        MPI_Request request;
        usleep(5000);
        MPI_Issend(NULL, 0, MPI_INT, 0, 0, MPI_COMM_WORLD, &request);
        MPI_Cancel(&request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        fclose(fopen(file, "w"));
    }
    while (world_rank == 0 && unlink(file) != 0)
        call(kind);
}

int main(int argc, char **argv) {
    start();
    CHECK(argc == 2 && world_size == 2);
    int *data = blank(LONG);
    MPI_Op op;
    MPI_Op_create(add, 1, &op);
    for (int operation = 0; operation < OPERATIONS; operation++) {
        check_last_to_arrive(operation, data, op);
        for (int kind = 0; kind < KINDS; kind++)
            check_pair(operation, kind, data, op, argv[1]);
    }
    check_cancel(TO_NOBODY, argv[1]);
    check_cancel(REDUCE, argv[1]);
    check_cancel(WAIT, argv[1]);
    return finish();
}
