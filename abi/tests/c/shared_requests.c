/* Calls that MPI lets one thread make on a request, datatype, communicator or operation that another is using.
 *
 *   shared_requests statuses|cancels|frees */

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>

#include "check.h"

#define SELF MPI_COMM_SELF

static MPI_Request request;
static int round_number;

/* The second thread runs `task` whenever one is set. Both threads spin, so that their calls begin together. */
static void (*_Atomic task)(void);

static void *serve(void *unused) {
    for (;; sched_yield()) {
        void (*current)(void) = task;
        if (current)
            current(), task = NULL;
    }
    return unused;
}

static void join(void) {
    while (task)
        sched_yield();
}

/* Varies which thread is ahead. */
static void delay(void) {
    for (volatile int i = 0; i < round_number % 64 * 8; i++) {}
}

static MPI_Status poll_status(void) {
    MPI_Status status;
    for (int flag = 0; !flag;) {
        if (round_number % 2)
            MPI_Request_get_status(request, &flag, &status);
        else
            MPI_Request_get_status_all(1, &request, &flag, &status);
    }
    return status;
}

static void check_tag(void) { CHECK(poll_status().MPI_TAG == 7); }

/* The result has gaps, so the call that finds the reduction complete has a long copy to write back. */
enum { LONG = 200000 };
static struct { double value; int index; } given[LONG], reduced[LONG];

static void check_result(void) {
    poll_status();
    CHECK(reduced[LONG - 1].value == round_number);
}

static void statuses(void) {
    for (round_number = 1; round_number <= 30; round_number++) {
        given[LONG - 1].value = round_number;
        MPI_Iallreduce(given, reduced, LONG, MPI_DOUBLE_INT, MPI_MAXLOC, SELF, &request);
        task = check_result;
        check_result();
        join();
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
    double end = MPI_Wtime() + 2;
    for (round_number = 0; round_number < 20000 && MPI_Wtime() < end; round_number++) {
        int in;
        MPI_Status status;
        MPI_Irecv(&in, 1, MPI_INT, 0, 7, SELF, &request);
        MPI_Send(&round_number, 1, MPI_INT, 0, 7, SELF);
        task = check_tag;
        delay();
        check_tag();
        join();
        MPI_Wait(&request, &status);
        CHECK(status.MPI_TAG == 7 && in == round_number);
    }
}

static atomic_int is_over;

/* A persistent request's handle stays valid, so this may go on while the owner starts and completes it. */
static void keep_cancelling(void) {
    while (!is_over) {
        int flag;
        MPI_Status status;
        MPI_Request copy = request;
        MPI_Cancel(&copy);
        MPI_Request_get_status(copy, &flag, &status);
        CHECK(!flag || status.MPI_TAG == 7 || status.MPI_TAG == MPI_ANY_TAG);
    }
}

static void cancel_once(void) {
    MPI_Request copy = request;
    MPI_Cancel(&copy);
}

static void cancels(void) {
    int in, other;
    MPI_Status status;
    MPI_Recv_init(&in, 1, MPI_INT, 0, 7, SELF, &request);
    task = keep_cancelling;
    double end = MPI_Wtime() + 2;
    for (round_number = 0; round_number < 50000 && MPI_Wtime() < end; round_number++) {
        MPI_Request own = request, other_request;
        in = UNTOUCHED;
        MPI_Start(&own);
        MPI_Send(&round_number, 1, MPI_INT, 0, 7, SELF);
        MPI_Wait(&own, &status);
        if (QUERY(MPI_Test_cancelled, &status)) {
            CHECK(in == UNTOUCHED);
            MPI_Recv(&in, 1, MPI_INT, 0, 7, SELF, &status);
        }
        CHECK(in == round_number && status.MPI_TAG == 7);

        /* A cancel that came late must not hit the next receive. */
        MPI_Irecv(&other, 1, MPI_INT, 0, 8, SELF, &other_request);
        MPI_Send(&round_number, 1, MPI_INT, 0, 8, SELF);
        MPI_Wait(&other_request, &status);
        CHECK(!QUERY(MPI_Test_cancelled, &status) && other == round_number);
    }
    is_over = 1;
    join();
    MPI_Request_free(&request);

    /* Only the cancel can end this wait, which frees the request while the other thread is still in its call. */
    for (round_number = 0; round_number < 200; round_number++) {
        MPI_Irecv(&in, 1, MPI_INT, 0, 9, SELF, &request);
        MPI_Request own = request;
        task = cancel_once;
        MPI_Wait(&own, &status);
        CHECK(QUERY(MPI_Test_cancelled, &status));
        join();
    }
}

static MPI_Comm comm;
static MPI_Datatype spaced;
static MPI_Op op;

/* Frees all three, and has others take their handles. */
static void free_all(void) {
    MPI_Comm comm_copy = comm;
    MPI_Datatype type_copy = spaced;
    MPI_Op op_copy = op;
    MPI_Type_free(&type_copy), MPI_Op_free(&op_copy), MPI_Comm_free(&comm_copy);
    MPI_Type_contiguous(9, MPI_CHAR, &type_copy);
    MPI_Comm_dup(SELF, &comm_copy);
}

/* Rank 1 says when rank 0's main thread is in its call, and goes on once the objects have been freed. */
static void free_when_told(void) {
    MPI_Recv(NULL, 0, MPI_INT, 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    free_all();
    MPI_Send(NULL, 0, MPI_INT, 1, 0, MPI_COMM_WORLD);
}

static void wait_until_freed(void) { MPI_Sendrecv(NULL, 0, MPI_INT, 0, 0, NULL, 0, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE); }

static int frees_in_function;

/* On rank 0 its first call waits until the other thread has freed the objects. */
static void add_spaced(void *from, void *to, int *count, MPI_Datatype *type) {
    if (frees_in_function) {
        frees_in_function = 0;
        task = free_all;
        join();
    }
    CHECK(QUERY(MPI_Type_size, *type) == sizeof(int));
    for (int i = 0; i < *count; i++)
        ((int *)to)[2 * i] += ((int *)from)[2 * i];
}

static void frees(void) {
    enum call { SENDRECV, TRUNCATED_SENDRECV, TRUNCATED_REPLACE, SSEND, REDUCE, CALLS };
    for (enum call call = SENDRECV; call < CALLS; call++) {
        int out[6] = {1, 0, 2, 0, 3, 0}, in[6] = {0}, room = call == SENDRECV ? 3 : 2;
        MPI_Comm_dup(MPI_COMM_WORLD, &comm);
        MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
        spaced = committed_resized(MPI_INT, 0, 2 * sizeof(int));
        MPI_Op_create(add_spaced, 1, &op);
        if (call == REDUCE) {
            frees_in_function = world_rank == 0;
            CHECK(MPI_Reduce(out, in, 3, spaced, op, 0, comm) == MPI_SUCCESS && !frees_in_function);
            CHECK(world_rank > 0 || in[4] == 6);
        } else if (world_rank == 1) {
            MPI_Probe(0, 0, comm, MPI_STATUS_IGNORE);
            wait_until_freed();
            MPI_Recv(in, 3, spaced, 0, 0, comm, MPI_STATUS_IGNORE);
            if (call != SSEND)
                MPI_Send(out, 3, spaced, 0, 0, comm);
            CHECK(call == TRUNCATED_REPLACE || in[4] == 3);
        } else {
            task = free_when_told;
            int code = call == SSEND ? MPI_Ssend(out, 3, spaced, 1, 0, comm)
                       : call == TRUNCATED_REPLACE
                           ? MPI_Sendrecv_replace(in, room, spaced, 1, 0, 1, 0, comm, MPI_STATUS_IGNORE)
                           : MPI_Sendrecv(out, 3, spaced, 1, 0, in, room, spaced, 1, 0, comm, MPI_STATUS_IGNORE);
            /* The error goes to the handler that the freed communicator had. Any other would end the job. */
            FAILS(call == SENDRECV || call == SSEND ? MPI_SUCCESS : MPI_ERR_TRUNCATE, code);
            CHECK(call == SSEND || (in[2] == 2 && in[3] == 0));
            join();
        }
        if (world_rank == 1)
            free_all();
    }
}

int main(int argc, char **argv) {
    CHECK(argc == 2);
    start_at(MPI_THREAD_MULTIPLE);
    pthread_t thread;
    CHECK(world_rank > 0 || !pthread_create(&thread, NULL, serve, NULL));
    if (!strcmp(argv[1], "statuses")) statuses();
    else if (!strcmp(argv[1], "cancels")) cancels();
    else frees();
    return finish();
}
