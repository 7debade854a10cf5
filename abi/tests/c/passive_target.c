/* The other ranks lock rank 0 and access it while it sleeps outside MPI. It wakes once each has set a flag.
 *
 *   passive_target created|allocated|dynamic KIBIBYTES [INFO_KEY]
 *
 * Each origin issues 2 * LENGTHS + 1 puts and gets, and TICKETS accumulates. Rank 0 draws as many tickets before it sleeps. */

#include <stddef.h>
#include <time.h>

#include "window.h"

enum { LENGTHS = 4, TICKETS = 20, LONGEST = 32768 };

struct memory {
    long ticket, flags[MAX_RANKS];
    int data[LONGEST];
};
#define PLACE(window, member) AT(window, 0, offsetof(struct memory, member))

static long draw_tickets(struct window *w) {
    long sum = 0, ticket;
    OK(MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, w->win));
    for (int i = 0; i < TICKETS; i++) {
        OK(MPI_Fetch_and_op(&(long){1}, &ticket, MPI_LONG, PLACE(*w, ticket), MPI_SUM, w->win));
        OK(MPI_Win_flush(0, w->win));
        sum += ticket;
    }
    OK(MPI_Win_unlock(0, w->win));
    return sum;
}

static void write_and_read(struct window *w) {
    int *sent = blank(LONGEST), *got = blank(LONGEST);
    for (int count = 1; count <= LONGEST; count *= 32) {
        for (int i = 0; i < count; i++)
            sent[i] = datum(world_rank, 0, count + i);
        OK(MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, w->win));
        OK(MPI_Put(sent, count, MPI_INT, PLACE(*w, data), count, MPI_INT, w->win));
        OK(MPI_Win_flush(0, w->win));
        OK(MPI_Get(got, count, MPI_INT, PLACE(*w, data), count, MPI_INT, w->win));
        OK(MPI_Win_unlock(0, w->win));
        CHECK(!memcmp(sent, got, count * sizeof(int)));
    }
    OK(MPI_Win_lock_all(0, w->win));
    OK(MPI_Put(&(long){1}, 1, MPI_LONG, PLACE(*w, flags[world_rank]), 1, MPI_LONG, w->win));
    OK(MPI_Win_unlock_all(w->win));
}

int main(int argc, char **argv) {
    CHECK(argc >= 3 && atol(argv[2]) << 10 >= (long)sizeof(struct memory));
    start();
    MPI_Info info;
    MPI_Info_create(&info);
    if (argc > 3)
        MPI_Info_set(info, argv[3], "true");
    enum flavor flavor = argv[1][0] == 'c' ? CREATED : argv[1][0] == 'a' ? ALLOCATED : DYNAMIC;
    struct window w = open_window_with(flavor, atol(argv[2]) << 10, 1, info);

    long sum = draw_tickets(&w), all = TICKETS * world_size;
    if (world_rank != 0)
        write_and_read(&w);
    for (int rank = 1; world_rank == 0 && rank < world_size; rank++)
        while (!((volatile struct memory *)w.base)->flags[rank])
            nanosleep(&(struct timespec){.tv_nsec = 10000000}, NULL);
    MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
    CHECK(sum == all * (all - 1) / 2);
    close_window(&w);
    return finish();
}
