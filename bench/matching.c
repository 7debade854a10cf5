/* Times half a round trip between ranks 0 and 1 behind a queue of others, on any MPI library.
 *
 * The size is how many receives are posted, or messages unexpected, under other tags. In the "any" cells the round trip
 * receives from MPI_ANY_SOURCE. */
#include "cells.h"

static int source;

static void round_trip(void) {
    long word = 0;
    if (rank == 0) MPI_Send(&word, 1, MPI_LONG, 1, 0, WORLD);
    MPI_Recv(&word, 1, MPI_LONG, source, 0, WORLD, MPI_STATUS_IGNORE);
    if (rank == 1) MPI_Send(&word, 1, MPI_LONG, 0, 0, WORLD);
}

static void measure(const char *name, int depth, int posted, int any) {
    MPI_Request *requests = malloc(depth * sizeof *requests);
    MPI_Status *statuses = malloc(depth * sizeof *statuses);
    int *words = malloc(depth * sizeof *words), word;
    for (int i = 0; i < depth; i++) {
        words[i] = posted ? -1 : i;
        if (posted) MPI_Irecv(&words[i], 1, MPI_INT, 1 - rank, 1 + i, WORLD, &requests[i]);
        else MPI_Isend(&words[i], 1, MPI_INT, 1 - rank, 1 + i, WORLD, &requests[i]);
    }
    source = any ? MPI_ANY_SOURCE : 1 - rank;
    cell(name, depth, round_trip, 2);
    for (int i = 0; i < depth; i++) {
        word = i;
        if (posted) MPI_Send(&word, 1, MPI_INT, 1 - rank, 1 + i, WORLD);
        else MPI_Recv(&word, 1, MPI_INT, 1 - rank, 1 + i, WORLD, MPI_STATUS_IGNORE);
        require(word == i, name);
    }
    MPI_Waitall(depth, requests, statuses);
    for (int i = 0; i < depth; i++) require(words[i] == i, name);
    free(requests), free(statuses), free(words);
}

int main(int argc, char **argv) {
    static const char *const names[] = {"unexpected", "posted", "unexpected_any", "posted_any"};
    begin(&argc, &argv);
    for (int kind = 0; kind < 4; kind++)
        for (int depth = 1; depth <= 10000; depth *= 100) measure(names[kind], depth, kind & 1, kind >> 1);
    MPI_Finalize();
    return 0;
}
