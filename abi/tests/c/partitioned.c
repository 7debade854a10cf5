/* Partitioned communication, from each rank to the next. */

#include <pthread.h>

#include "check.h"

static int next, previous;

static void init_both(int *sent, int parts, int *got, int got_parts, int total, int tag, MPI_Request both[2]) {
    OK(MPI_Psend_init(sent, parts, total / parts, MPI_INT, next, tag, MPI_COMM_WORLD, MPI_INFO_NULL, &both[0]));
    OK(MPI_Precv_init(got, got_parts, total / got_parts, MPI_INT, previous, tag, MPI_COMM_WORLD, MPI_INFO_NULL, &both[1]));
}

static void free_all(int count, MPI_Request requests[]) {
    while (count-- > 0)
        OK(MPI_Request_free(&requests[count]));
}

/* A long partition arrives while the others are not ready, in the first run too. */
static void early_arrival(void) {
    enum { EACH = 50000, TOTAL = 4 * EACH };
    int *sent = blank(TOTAL), *got = blank(TOTAL);
    MPI_Request both[2];
    MPI_Status statuses[2];
    init_both(sent, 4, got, 8, TOTAL, 3, both);
    CHECK(QUERY(MPI_Parrived, both[1], 0) && QUERY(MPI_Parrived, MPI_REQUEST_NULL, 0));
    for (int run = 0; run < 3; run++) {
        OK(MPI_Startall(2, both));
        for (int i = 0; i < TOTAL; i++)
            sent[i] = datum(world_rank, run, i);
        OK(MPI_Pready(2, both[0]));
        while (!QUERY(MPI_Parrived, both[1], 5))
            ;
        CHECK(got[3 * EACH - 1] == datum(previous, run, 3 * EACH - 1) && !QUERY(MPI_Parrived, both[1], 6));
        FAILS(MPI_ERR_ARG, MPI_Pready(2, both[0]));
        FAILS(MPI_ERR_ARG, MPI_Pready(4, both[0]));
        FAILS(MPI_ERR_REQUEST, MPI_Pready(0, both[1]));
        FAILS(MPI_ERR_REQUEST, MPI_Request_free(&both[0]));
        MPI_Barrier(MPI_COMM_WORLD);
        OK(MPI_Pready_range(0, 1, both[0]));
        OK(MPI_Pready_list(1, (int[]){3}, both[0]));
        OK(MPI_Waitall(2, both, statuses));
        CHECK(statuses[1].MPI_SOURCE == previous && statuses[1].MPI_TAG == 3);
        CHECK(QUERY(MPI_Get_count, &statuses[1], MPI_INT) == TOTAL);
        for (int i = 0; i < TOTAL; i++)
            CHECK(got[i] == datum(previous, run, i));
    }
    FAILS(MPI_ERR_REQUEST, MPI_Pready(0, both[0]));
    free_all(2, both), free(sent), free(got);
}

/* Requests with one tag match in the order of their init calls, and never an ordinary message. */
static void order(void) {
    int sent[3] = {10, 11, 12}, got[3] = {0}, plain;
    MPI_Request all[3][2], request;
    MPI_Irecv(&plain, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &request);
    for (int i = 0; i < 3; i++)
        init_both(&sent[i], 1, &got[i], 1, 1, 0, all[i]);
    free_all(2, all[0]);
    for (int i = 2; i > 0; i--) {
        OK(MPI_Startall(2, all[i]));
        OK(MPI_Pready(0, all[i][0]));
    }
    OK(MPI_Waitall(4, all[1], MPI_STATUSES_IGNORE));
    CHECK(got[0] == 0 && got[1] == 11 && got[2] == 12);
    MPI_Send(sent, 1, MPI_INT, next, 0, MPI_COMM_WORLD);
    CHECK(MPI_Wait(&request, MPI_STATUS_IGNORE) == MPI_SUCCESS && plain == 10);
    free_all(4, all[1]);
}

enum { THREADS = 4, SHORT_PARTITIONS = 30000 };
static int shared[SHORT_PARTITIONS];
static MPI_Request shared_send;

static void *fill(void *first) {
    for (int i = (int)(size_t)first; i < SHORT_PARTITIONS; i += THREADS) {
        shared[i] = datum(world_rank, 0, i);
        OK(MPI_Pready(i, shared_send));
    }
    return NULL;
}

/* The receiver's type has gaps, and the messages end within its elements. */
static void threads_and_gaps(void) {
    int *got = blank(2 * SHORT_PARTITIONS);
    MPI_Datatype triple;
    MPI_Request both[2];
    pthread_t threads[THREADS];
    MPI_Type_vector(3, 1, 2, MPI_INT, &triple);
    triple = committed_resized(triple, 0, 6 * sizeof(int));
    OK(MPI_Psend_init(shared, SHORT_PARTITIONS, 1, MPI_INT, next, 1, MPI_COMM_WORLD, MPI_INFO_NULL, &both[0]));
    OK(MPI_Precv_init(got, 10, SHORT_PARTITIONS / 30, triple, previous, 1, MPI_COMM_WORLD, MPI_INFO_NULL, &both[1]));
    MPI_Type_free(&triple);
    OK(MPI_Startall(2, both));
    shared_send = both[0];
    for (size_t i = 0; i < THREADS; i++)
        pthread_create(&threads[i], NULL, fill, (void *)i);
    OK(MPI_Wait(&both[1], MPI_STATUS_IGNORE));
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    OK(MPI_Wait(&both[0], MPI_STATUS_IGNORE));
    for (int i = 0; i < 2 * SHORT_PARTITIONS; i++)
        CHECK(got[i] == (i % 2 ? UNTOUCHED : datum(previous, 0, i / 2)));
    free_all(2, both), free(got);
}

static void odd_cases(void) {
    int sent[2] = {1, 2}, got[2] = {0};
    MPI_Request four[4];
    MPI_Status status;
    OK(MPI_Psend_init(sent, 2, 1, MPI_INT, MPI_PROC_NULL, 0, MPI_COMM_WORLD, MPI_INFO_NULL, &four[0]));
    OK(MPI_Precv_init(got, 2, 1, MPI_INT, MPI_PROC_NULL, 0, MPI_COMM_WORLD, MPI_INFO_NULL, &four[1]));
    OK(MPI_Psend_init(sent, 2, 1, MPI_INT, next, 0, MPI_COMM_WORLD, MPI_INFO_NULL, &four[2]));
    OK(MPI_Precv_init(got, 1, 1, MPI_INT, previous, 0, MPI_COMM_WORLD, MPI_INFO_NULL, &four[3]));
    OK(MPI_Startall(4, four));
    CHECK(MPI_Pready_range(0, 1, four[0]) == MPI_SUCCESS && MPI_Pready_range(0, 1, four[2]) == MPI_SUCCESS);
    CHECK(QUERY(MPI_Parrived, four[1], 1) && MPI_Wait(&four[1], &status) == MPI_SUCCESS && status.MPI_SOURCE == MPI_PROC_NULL);
    FAILS(MPI_ERR_TRUNCATE, MPI_Wait(&four[3], MPI_STATUS_IGNORE));
    CHECK(MPI_Waitall(4, four, MPI_STATUSES_IGNORE) == MPI_SUCCESS && got[1] == 0);
    free_all(4, four);
    FAILS(MPI_ERR_RANK, MPI_Precv_init(got, 1, 1, MPI_INT, MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, MPI_INFO_NULL, four));
}

int main(void) {
    start_at(MPI_THREAD_MULTIPLE);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    next = (world_rank + 1) % world_size, previous = (world_rank + world_size - 1) % world_size;
    early_arrival();
    order();
    threads_and_gaps();
    odd_cases();
    return finish();
}
