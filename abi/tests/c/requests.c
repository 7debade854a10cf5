/* Waiting for, testing, restarting, cancelling and freeing requests. */

#include "check.h"

#define WORLD MPI_COMM_WORLD

enum { N = 6 };
enum way { WAIT, TEST, WAITALL, TESTALL, WAITANY, TESTANY, WAITSOME, TESTSOME, WAYS };

static int next, previous;

static int is_empty(const MPI_Status *status) {
    return status->MPI_SOURCE == MPI_ANY_SOURCE && status->MPI_TAG == MPI_ANY_TAG &&
           QUERY(MPI_Get_count, status, MPI_INT) == 0;
}

/* Calls one completion function once. Returns how many requests it completed, and lists them. */
static int complete(enum way way, int first, MPI_Request requests[N], int indices[N], MPI_Status statuses[N]) {
    int flag = 1, count = 0;
    for (int i = 0; i < N; i++)
        indices[i] = first + i;
    switch (way) {
    case WAIT: MPI_Wait(&requests[first], statuses); return 1;
    case TEST: MPI_Test(&requests[first], &flag, statuses); return flag;
    case WAITALL: MPI_Waitall(N, requests, statuses); return N;
    case TESTALL: MPI_Testall(N, requests, &flag, statuses); return flag ? N : 0;
    case WAITANY: MPI_Waitany(N, requests, indices, statuses); return 1;
    case TESTANY: MPI_Testany(N, requests, indices, &flag, statuses); return flag;
    case WAITSOME: MPI_Waitsome(N, requests, &count, indices, statuses); CHECK(count > 0); return count;
    default: MPI_Testsome(N, requests, &count, indices, statuses); return count;
    }
}

/* Null and inactive requests complete at once, with the empty status. */
static void check_idle(enum way way, MPI_Request requests[N]) {
    int indices[N], count;
    MPI_Status statuses[N] = {0};
    if (way == WAITSOME) {
        MPI_Waitsome(N, requests, &count, indices, statuses);
    } else {
        count = complete(way, 0, requests, indices, statuses);
    }
    CHECK(way >= WAITSOME ? count == MPI_UNDEFINED : count > 0 && is_empty(&statuses[count - 1]));
    CHECK((way != WAITANY && way != TESTANY) || indices[0] == MPI_UNDEFINED);
}

static void completion(enum way way, int is_persistent) {
    int in[N], out[N], indices[N];
    MPI_Request receives[N], sends[N];
    MPI_Status statuses[N];
    for (int i = 0; i < N; i++) {
        receives[i] = MPI_REQUEST_NULL;
        if (is_persistent)
            MPI_Recv_init(&in[i], 1, MPI_INT, previous, i, WORLD, &receives[i]);
        MPI_Send_init(&out[i], 1, MPI_INT, next, i, WORLD, &sends[i]);
    }
    for (int round = 0; round < 2; round++) {
        check_idle(way, receives);
        if (is_persistent)
            MPI_Startall(N, receives);
        for (int i = 0; i < N; i++) {
            out[i] = datum(world_rank, round, i);
            if (!is_persistent)
                MPI_Irecv(&in[i], 1, MPI_INT, previous, i, WORLD, &receives[i]);
        }
        CHECK(way % 2 == 0 || complete(way, 0, receives, indices, statuses) == 0);
        MPI_Barrier(WORLD);
        MPI_Startall(N, sends);

        for (int done = 0, seen = 0; done < N;) {
            int count = complete(way, done, receives, indices, statuses);
            for (int k = 0; k < count; k++, done++) {
                int i = indices[k];
                CHECK(!(seen >> i & 1) && statuses[k].MPI_TAG == i && statuses[k].MPI_SOURCE == previous);
                CHECK(in[i] == datum(previous, round, i) && (receives[i] != MPI_REQUEST_NULL) == is_persistent);
                seen |= 1 << i;
            }
        }
        MPI_Waitall(N, sends, MPI_STATUSES_IGNORE);
    }
    for (int i = 0; i < N; i++) {
        MPI_Request_free(&sends[i]);
        if (is_persistent)
            MPI_Request_free(&receives[i]);
    }
}

static void cancellation(void) {
    int in = UNTOUCHED;
    MPI_Request request;
    MPI_Status status;
    MPI_Irecv(&in, 1, MPI_INT, MPI_ANY_SOURCE, 7, WORLD, &request);
    MPI_Cancel(&request);
    MPI_Wait(&request, &status);
    CHECK(QUERY(MPI_Test_cancelled, &status) == 1);

    MPI_Recv_init(&in, 1, MPI_INT, previous, 7, WORLD, &request);
    MPI_Start(&request);
    MPI_Cancel(&request);
    MPI_Wait(&request, &status);
    CHECK(QUERY(MPI_Test_cancelled, &status) == 1 && in == UNTOUCHED);

    /* Once a later message is in, this receive has matched and can no longer be cancelled. */
    MPI_Barrier(WORLD);
    MPI_Start(&request);
    MPI_Send(&world_rank, 1, MPI_INT, next, 7, WORLD);
    MPI_Sendrecv(NULL, 0, MPI_INT, next, 8, NULL, 0, MPI_INT, previous, 8, WORLD, MPI_STATUS_IGNORE);
    MPI_Cancel(&request);
    MPI_Wait(&request, &status);
    CHECK(QUERY(MPI_Test_cancelled, &status) == 0 && in == previous);
    MPI_Request_free(&request);
}

static void a_freed_send_still_arrives(void) {
    enum { COUNT = 200000 };
    int *out = blank(COUNT), *in = blank(COUNT);
    MPI_Request request;
    out[COUNT - 1] = world_rank;
    MPI_Isend(out, COUNT, MPI_INT, next, 0, WORLD, &request);
    MPI_Request_free(&request);
    CHECK(request == MPI_REQUEST_NULL);
    MPI_Recv(in, COUNT, MPI_INT, previous, 0, WORLD, MPI_STATUS_IGNORE);
    CHECK(in[COUNT - 1] == previous);
    MPI_Barrier(WORLD);
    free(out), free(in);
}

/* Ranks may start persistent collectives in different orders, and each start reads the buffers afresh. */
static void persistent_collectives_restart(void) {
    int in, sum, shared;
    MPI_Request requests[2];
    MPI_Allreduce_init(&in, &sum, 1, MPI_INT, MPI_SUM, WORLD, MPI_INFO_NULL, &requests[0]);
    MPI_Bcast_init(&shared, 1, MPI_INT, 0, WORLD, MPI_INFO_NULL, &requests[1]);
    for (int round = 0; round < 5; round++) {
        in = round;
        shared = round + world_rank;
        MPI_Start(&requests[world_rank % 2]);
        MPI_Start(&requests[1 - world_rank % 2]);
        MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
        CHECK(sum == round * world_size && shared == round);
    }
    MPI_Request_free(&requests[0]);
    MPI_Request_free(&requests[1]);
}

int main(void) {
    start();
    next = (world_rank + 1) % world_size;
    previous = (world_rank + world_size - 1) % world_size;
    for (enum way way = WAIT; way < WAYS; way++) {
        completion(way, 0);
        completion(way, 1);
    }
    cancellation();
    a_freed_send_still_arrives();
    persistent_collectives_restart();
    return finish();
}
