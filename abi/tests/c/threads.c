/* Several threads communicate, and create and free objects, at once. */

#include <pthread.h>
#include <unistd.h>

#include "check.h"

enum { THREADS = 4, ROUNDS = 40, LONG = 30000 };

static MPI_Comm comms[THREADS];

/* A reduction that calls the library, which must not be holding its lock. */
static void add(void *in, void *inout, int *count, MPI_Datatype *type) {
    MPI_Reduce_local(in, inout, *count, *type, MPI_SUM);
}

static int key;
static _Atomic int deletions[THREADS * ROUNDS];

static int count_deletion(MPI_Comm comm, int number, void *counter, void *state) {
    CHECK(comm == MPI_COMM_WORLD && number == key && !state);
    usleep(100);
    ++*(_Atomic int *)counter;
    return MPI_SUCCESS;
}

static void *work(void *argument) {
    int id = (intptr_t)argument, flag, *out = blank(LONG), *in = blank(LONG);
    int next = (world_rank + 1) % world_size, previous = (world_rank + world_size - 1) % world_size;
    CHECK(MPI_Is_thread_main(&flag) == MPI_SUCCESS && !flag);
    for (int round = 0; round < ROUNDS; round++) {
        int count = round % 8 ? 1 : LONG, sum = id + round;
        MPI_Datatype type;
        MPI_Request requests[2];
        MPI_Type_contiguous(count, MPI_INT, &type);
        MPI_Type_commit(&type);
        out[count - 1] = datum(world_rank, id, round);
        MPI_Irecv(in, 1, type, previous, id, MPI_COMM_WORLD, &requests[0]);
        MPI_Issend(out, 1, type, next, id, MPI_COMM_WORLD, &requests[1]);
        MPI_Type_free(&type);
        MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
        CHECK(in[count - 1] == datum(previous, id, round));

        MPI_Comm copy;
        MPI_Op op;
        MPI_Comm_dup(comms[id], &copy);
        MPI_Op_create(add, 1, &op);
        MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_INT, round % 2 ? op : MPI_SUM, copy);
        CHECK(sum == (id + round) * world_size);
        MPI_Op_free(&op), MPI_Comm_free(&copy);
        MPI_Comm_set_attr(MPI_COMM_WORLD, key, (void *)&deletions[id * ROUNDS + round]);
    }
    free(out), free(in);
    return NULL;
}

static void *wait_for(void *request) {
    MPI_Status status;
    MPI_Wait(request, &status);
    return (void *)(intptr_t)QUERY(MPI_Test_cancelled, &status);
}

/* A thread that is waiting, probably asleep, is released by what another thread of its process does. */
static void release_a_waiter(int by_cancelling) {
    MPI_Request request, same;
    pthread_t waiter;
    void *was_cancelled;
    MPI_Irecv(NULL, 0, MPI_INT, 0, 0, MPI_COMM_SELF, &request);
    same = request;
    pthread_create(&waiter, NULL, wait_for, &request);
    usleep(50000);
    if (by_cancelling)
        MPI_Cancel(&same);
    else
        MPI_Send(NULL, 0, MPI_INT, 0, 0, MPI_COMM_SELF);
    pthread_join(waiter, &was_cancelled);
    CHECK((intptr_t)was_cancelled == by_cancelling);
}

int main(void) {
    start_at(MPI_THREAD_MULTIPLE);
    int level;
    CHECK(MPI_Query_thread(&level) == MPI_SUCCESS && level == MPI_THREAD_MULTIPLE);
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, count_deletion, &key, NULL);
    pthread_t threads[THREADS];
    for (int id = 0; id < THREADS; id++)
        MPI_Comm_dup(MPI_COMM_WORLD, &comms[id]);
    for (intptr_t id = 0; id < THREADS; id++)
        CHECK(pthread_create(&threads[id], NULL, work, (void *)id) == 0);
    for (int id = 0; id < THREADS; id++)
        pthread_join(threads[id], NULL);
    MPI_Comm_delete_attr(MPI_COMM_WORLD, key);
    for (int value = 0; value < LENGTH(deletions); value++)
        CHECK(deletions[value] == 1);
    release_a_waiter(0);
    release_a_waiter(1);
    return finish();
}
