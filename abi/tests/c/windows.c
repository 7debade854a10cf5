/* The corner cases of one-sided communication. */

#include "window.h"

#define WORLD MPI_COMM_WORLD

static int left, right;

/* The type has blocks at uneven distances, begins above 0, and is freed at once. Each rank has its own unit. */
static void long_target_type(enum flavor flavor) {
    enum { BLOCKS = 40000, FIRST = 16, INTS = FIRST + 4 * BLOCKS + 8 };
    struct window w = open_window(flavor, INTS * sizeof(int), 1 << world_rank % 4);
    int *places = blank(BLOCKS), *sent = blank(BLOCKS), *got = blank(BLOCKS), *former = blank(BLOCKS), *own = w.base;
    for (int i = 0; i < BLOCKS; i++)
        places[i] = 4 * i + 1 + i * 7 % 11 % 3, sent[i] = datum(world_rank, right, i);
    for (int step = 0; step < 3; step++) {
        MPI_Datatype type;
        MPI_Type_create_indexed_block(BLOCKS, 1, places, MPI_INT, &type);
        MPI_Type_commit(&type);
        OK(MPI_Win_fence(0, w.win));
        if (step == 0)
            OK(MPI_Put(sent, BLOCKS, MPI_INT, AT(w, right, FIRST * sizeof(int)), 1, type, w.win));
        else if (step == 1)
            OK(MPI_Get_accumulate(sent, BLOCKS, MPI_INT, former, BLOCKS, MPI_INT, AT(w, right, FIRST * sizeof(int)), 1,
                                  type, MPI_SUM, w.win));
        else
            OK(MPI_Get(got, BLOCKS, MPI_INT, AT(w, right, FIRST * sizeof(int)), 1, type, w.win));
        MPI_Type_free(&type);
    }
    OK(MPI_Win_fence(MPI_MODE_NOSUCCEED, w.win));
    for (int i = 0; i < BLOCKS; i++) {
        CHECK(former[i] == sent[i] && got[i] == 2 * sent[i] && own[FIRST + places[i]] == 2 * datum(left, world_rank, i));
        own[FIRST + places[i]] = 0;
    }
    for (int i = 0; i < INTS; i++)
        CHECK(own[i] == 0);
    free(places), free(sent), free(got), free(former);
    close_window(&w);
}

/* The owner, ranks on its host and others draw tickets from one word. No ticket is drawn twice. */
static void tickets(enum flavor flavor) {
    enum { EACH = 300 };
    struct window w = open_window(flavor, sizeof(long), sizeof(long));
    int *drawn = calloc(EACH * world_size, sizeof(int));
    long ticket, next, found;
    OK(MPI_Win_lock_all(0, w.win));
    for (int i = 0; i < EACH; i++) {
        if (i % 3) {
            OK(MPI_Fetch_and_op(&(long){1}, &ticket, MPI_LONG, AT(w, 0, 0), MPI_SUM, w.win));
            OK(MPI_Win_flush(0, w.win));
        } else {
            do {
                OK(MPI_Fetch_and_op(NULL, &ticket, MPI_LONG, AT(w, 0, 0), MPI_NO_OP, w.win));
                OK(MPI_Win_flush_local(0, w.win));
                next = ticket + 1;
                OK(MPI_Compare_and_swap(&next, &ticket, &found, MPI_LONG, AT(w, 0, 0), w.win));
                OK(MPI_Win_flush(0, w.win));
            } while (found != ticket);
        }
        CHECK(ticket >= 0 && ticket < EACH * world_size);
        drawn[ticket]++;
    }
    OK(MPI_Win_unlock_all(w.win));
    MPI_Allreduce(MPI_IN_PLACE, drawn, EACH * world_size, MPI_INT, MPI_SUM, WORLD);
    for (int i = 0; i < EACH * world_size; i++)
        CHECK(drawn[i] == 1);
    free(drawn);
    close_window(&w);
}

/* A token goes round the ranks, each of which polls for it in one way alone. */
static void polling(enum flavor flavor) {
    struct window w = open_window(flavor, 3 * sizeof(int), sizeof(int));
    volatile int *own = w.base;
    int one = 1, seen = 0;
    OK(MPI_Win_lock_all(0, w.win));
    for (int way = 0; way < 2; way++) {
        for (int turn = 0; turn < 2; turn++) {
            if (turn == (world_rank != 0)) {
                OK(MPI_Put(&one, 1, MPI_INT, AT(w, right, way * sizeof(int)), 1, MPI_INT, w.win));
                OK(MPI_Win_flush(right, w.win));
            } else if (way == 0) {
                while (!own[0])
                    OK(MPI_Win_sync(w.win));
            } else {
                while (!seen) {
                    OK(MPI_Get(&seen, 1, MPI_INT, AT(w, world_rank, sizeof(int)), 1, MPI_INT, w.win));
                    OK(MPI_Win_flush_local(world_rank, w.win));
                }
            }
        }
    }
    OK(MPI_Win_unlock_all(w.win));

    MPI_Group all, origin, target;
    MPI_Win_get_group(w.win, &all);
    MPI_Group_incl(all, 1, &left, &origin);
    MPI_Group_incl(all, 1, &right, &target);
    OK(MPI_Win_post(origin, 0, w.win));
    OK(MPI_Win_start(target, 0, w.win));
    OK(MPI_Put(&one, 1, MPI_INT, AT(w, right, 2 * sizeof(int)), 1, MPI_INT, w.win));
    OK(MPI_Win_complete(w.win));
    while (!QUERY(MPI_Win_test, w.win)) {}
    CHECK(own[2] == 1);

    /* An empty group is still an epoch. */
    OK(MPI_Win_post(MPI_GROUP_EMPTY, 0, w.win));
    OK(MPI_Win_start(MPI_GROUP_EMPTY, 0, w.win));
    FAILS(MPI_ERR_RMA_SYNC, MPI_Win_start(MPI_GROUP_EMPTY, 0, w.win));
    OK(MPI_Win_complete(w.win));
    OK(MPI_Win_wait(w.win));
    FAILS(MPI_ERR_RMA_SYNC, MPI_Win_wait(w.win));
    MPI_Group_free(&all), MPI_Group_free(&origin), MPI_Group_free(&target);
    close_window(&w);
}

/* A request's buffer is free, or filled, without a flush. */
static void requests(enum flavor flavor) {
    enum { MOST = 400000 };
    struct window w = open_window(flavor, MOST * sizeof(int), sizeof(int));
    int *data = blank(MOST);
    MPI_Request request;
    OK(MPI_Win_lock(MPI_LOCK_EXCLUSIVE, right, 0, w.win));
    for (int count = 1; count <= MOST; count *= 5) {
        for (int i = 0; i < count; i++)
            data[i] = count + i;
        OK(MPI_Rput_c(data, count, MPI_INT, AT(w, right, 0), count, MPI_INT, w.win, &request));
        OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
        memset(data, 0, count * sizeof(int));
        OK(MPI_Win_flush(right, w.win));
        OK(MPI_Rget(data, count, MPI_INT, AT(w, right, 0), count, MPI_INT, w.win, &request));
        OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
        for (int i = 0; i < count; i++)
            CHECK(data[i] == count + i);
    }
    OK(MPI_Win_unlock(right, w.win));
    free(data);
    close_window(&w);
}

/* Even ranks give nothing. */
static void shared_with_empty_parts(MPI_Comm comm) {
    int rank = QUERY(MPI_Comm_rank, comm), size = QUERY(MPI_Comm_size, comm), unit, *own, *part, *first;
    MPI_Aint bytes;
    MPI_Win win;
    MPI_Win_allocate_shared(rank % 2 * sizeof(int), sizeof(int), MPI_INFO_NULL, comm, &own, &win);
    MPI_Win_fence(0, win);
    if (rank % 2)
        *own = rank;
    MPI_Win_fence(0, win);
    MPI_Win_shared_query(win, MPI_PROC_NULL, &bytes, &unit, &first);
    CHECK(bytes == (size > 1) * (MPI_Aint)sizeof(int));
    for (int other = 0; other < size; other++) {
        MPI_Win_shared_query(win, other, &bytes, &unit, &part);
        CHECK(bytes == other % 2 * (MPI_Aint)sizeof(int) && unit == sizeof(int));
        CHECK(!bytes || (part == first + other / 2 && *part == other));
    }
    MPI_Win_free(&win);
}

/* Every other int is attached alone. */
static void many_regions(void) {
    enum { REGIONS = 20000 };
    struct window w = open_window(DYNAMIC, 1, 1);
    int *ints = blank(2 * REGIONS);
    MPI_Aint start, starts[MAX_RANKS];
    for (int i = 0; i < REGIONS; i++)
        OK(MPI_Win_attach(w.win, &ints[2 * i], sizeof(int)));
    MPI_Get_address(ints, &start);
    MPI_Allgather(&start, 1, MPI_AINT, starts, 1, MPI_AINT, WORLD);
    OK(MPI_Win_fence(0, w.win));
    for (int i = 0; i < REGIONS; i++)
        OK(MPI_Accumulate(&world_size, 1, MPI_INT, right, starts[right] + 2 * i * sizeof(int), 1, MPI_INT, MPI_SUM, w.win));
    OK(MPI_Win_fence(0, w.win));
    for (int i = 0; i < REGIONS; i++) {
        CHECK(ints[2 * i] == UNTOUCHED + world_size && ints[2 * i + 1] == UNTOUCHED);
        OK(MPI_Win_detach(w.win, &ints[2 * i]));
    }
    free(ints);
    close_window(&w);
}

static void many_windows(void) {
    enum { WINDOWS = 2100 };
    static struct window all[WINDOWS];
    for (int i = 0; i < WINDOWS; i++)
        all[i] = open_window(i % FLAVORS, sizeof(int), 1);
    for (int i = 0; i < WINDOWS; i++) {
        OK(MPI_Win_lock(MPI_LOCK_SHARED, right, 0, all[i].win));
        OK(MPI_Put(&i, 1, MPI_INT, AT(all[i], right, 0), 1, MPI_INT, all[i].win));
        OK(MPI_Win_unlock(right, all[i].win));
    }
    MPI_Barrier(WORLD);
    for (int i = 0; i < WINDOWS; i++) {
        CHECK(*(int *)all[i].base == i);
        close_window(&all[i]);
    }
}

int main(void) {
    start();
    left = (world_rank + world_size - 1) % world_size, right = (world_rank + 1) % world_size;
    EACH_FLAVOR(flavor) {
        long_target_type(flavor);
        tickets(flavor);
        polling(flavor);
        requests(flavor);
    }
    MPI_Comm host;
    MPI_Comm_split_type(WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
    shared_with_empty_parts(host);
    shared_with_empty_parts(MPI_COMM_SELF);
    many_regions();
    many_windows();
    return finish();
}
