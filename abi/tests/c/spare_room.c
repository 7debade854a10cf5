/* In a collective with lists of counts, a receive count may exceed the data. The rest of its block is left alone. */

#include "check.h"

enum { ROOM = 40 };

static int *sent, *received, counts[MAX_RANKS], rooms[MAX_RANKS], starts[MAX_RANKS];

/* Checks a block that holds `count` of the elements that `from` has for `to`. */
static void check_block(const int *block, int from, int to, int count) {
    for (int i = 0; i < ROOM; i++)
        CHECK(block[i] == (i < count ? datum(from, to, i) : UNTOUCHED));
}

static int *blank_output(void) {
    free(received);
    return received = blank(world_size * ROOM);
}

int main(void) {
    start();
    MPI_Comm world = MPI_COMM_WORLD;
    MPI_Datatype types[MAX_RANKS];
    int bytes[MAX_RANKS], me = world_rank, root = world_size - 1;
    sent = blank(world_size * ROOM);
    for (int rank = 0; rank < world_size; rank++) {
        counts[rank] = rank + 1, rooms[rank] = ROOM, starts[rank] = rank * ROOM;
        types[rank] = MPI_INT, bytes[rank] = starts[rank] * sizeof(int);
        for (int i = 0; i < ROOM; i++)
            sent[starts[rank] + i] = datum(me, rank, i);
    }
    EACH_FORM {
        COLLECTIVE(Scatterv, scatterv, sent, counts, starts, MPI_INT, blank_output(), ROOM, MPI_INT, root, world);
        check_block(received, root, me, me + 1);
        COLLECTIVE(Gatherv, gatherv, sent, me + 1, MPI_INT, blank_output(), rooms, starts, MPI_INT, root, world);
        for (int rank = 0; me == root && rank < world_size; rank++)
            check_block(received + starts[rank], rank, 0, rank + 1);
        COLLECTIVE(Allgatherv, allgatherv, sent, me + 1, MPI_INT, blank_output(), rooms, starts, MPI_INT, world);
        for (int rank = 0; rank < world_size; rank++)
            check_block(received + starts[rank], rank, 0, rank + 1);
        COLLECTIVE(Alltoallv, alltoallv, sent, counts, starts, MPI_INT, blank_output(), rooms, starts, MPI_INT, world);
        for (int rank = 0; rank < world_size; rank++)
            check_block(received + starts[rank], rank, me, me + 1);
        COLLECTIVE(Alltoallw, alltoallw, sent, counts, bytes, types, blank_output(), rooms, bytes, types, world);
        for (int rank = 0; rank < world_size; rank++)
            check_block(received + starts[rank], rank, me, me + 1);
    }
    /* Too little room is still an error. */
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    FAILS(MPI_ERR_TRUNCATE, MPI_Scatterv(sent, rooms, starts, MPI_INT, received, ROOM - 1, MPI_INT, 0, MPI_COMM_SELF));
    return finish();
}
