/* The processor time of programs with very many requests, communicators or cancels: growth CASE COUNT
 *
 * Run a case at two counts on 2 or more ranks; its time should grow as the count does. Each checks its results. It prints
 * the processor time that each rank has used by the end of MPI_Finalize. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define WORLD MPI_COMM_WORLD

enum { CALLS_EACH = 10 };

static int rank, size, count, *words;
static MPI_Request *requests;
static MPI_Status *statuses;

static void require(int holds, const char *what) {
    if (!holds) {
        fprintf(stderr, "rank %d: %s\n", rank, what);
        MPI_Abort(WORLD, 1);
    }
}

/* Nonblocking reductions on count / CALLS_EACH communicators, while the last rank is late enough to cause stall checks. */
static void communicators(void) {
    int live = count / CALLS_EACH;
    MPI_Comm *comms = malloc(live * sizeof *comms);
    for (int i = 0; i < live; i++) MPI_Comm_dup(WORLD, &comms[i]);
    if (rank == size - 1) sleep(4);
    for (int i = 0; i < count; i++) MPI_Iallreduce(MPI_IN_PLACE, &words[i], 1, MPI_INT, MPI_SUM, comms[i % live], &requests[i]);
    MPI_Waitall(count, requests, statuses);
    for (int i = 0; i < count; i++) require(words[i] == i * size, "a sum is wrong");
}

/* Synchronous sends that are cancelled, latest first. If `have_arrived`, their receiver has queued all their RTS headers by then. */
static void cancel(int have_arrived) {
    if (rank == 0) {
        for (int i = 0; i < count; i++) MPI_Issend(&words[i], 1, MPI_INT, 1, 0, WORLD, &requests[i]);
        if (have_arrived) MPI_Ssend(NULL, 0, MPI_INT, 1, 1, WORLD);
        for (int i = count - 1; i >= 0; i--) MPI_Cancel(&requests[i]);
        MPI_Waitall(count, requests, statuses);
        for (int i = 0, cancelled; i < count; i++) {
            MPI_Test_cancelled(&statuses[i], &cancelled);
            require(cancelled, "a send was not cancelled");
        }
    } else if (rank == 1) {
        have_arrived ? MPI_Recv(NULL, 0, MPI_INT, 0, 1, WORLD, MPI_STATUS_IGNORE) : (int)sleep(2);
    }
    MPI_Barrier(WORLD);
}

static void cancel_queued(void) { cancel(0); }

static void cancel_arrived(void) { cancel(1); }

/* Synchronous sends whose requests are freed, and which MPI_Finalize has to complete. */
static void freed_sends(void) {
    for (int i = 0; rank == 1 && i < count; i++) {
        MPI_Issend(&words[i], 1, MPI_INT, 0, 0, WORLD, &requests[i]);
        MPI_Request_free(&requests[i]);
    }
    MPI_Barrier(WORLD);
    for (int i = 0, word; rank == 0 && i < count; i++) {
        MPI_Recv(&word, 1, MPI_INT, 1, 0, WORLD, MPI_STATUS_IGNORE);
        require(word == i, "a message is out of order");
    }
}

/* Receives and sends round a ring, completed by MPI_Waitsome. */
static void waitsome(void) {
    int half = count / 2, *indices = malloc(count * sizeof *indices), ended = 0;
    for (int i = 0; i < half; i++) MPI_Irecv(&words[half + i], 1, MPI_INT, (rank + size - 1) % size, 0, WORLD, &requests[i]);
    MPI_Barrier(WORLD);
    for (int i = 0; i < half; i++) MPI_Isend(&words[i], 1, MPI_INT, (rank + 1) % size, 0, WORLD, &requests[half + i]);
    while (ended != MPI_UNDEFINED) MPI_Waitsome(2 * half, requests, &ended, indices, statuses);
    for (int i = 0; i < half; i++) require(words[half + i] == i, "a message is out of order");
}

int main(int argc, char **argv) {
    static const struct {
        const char *name;
        void (*run)(void);
    } cases[] = {{"communicators", communicators}, {"cancel-queued", cancel_queued}, {"cancel-arrived", cancel_arrived},
                 {"freed-sends", freed_sends},     {"waitsome", waitsome}};
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &size);
    unsigned chosen = 0, known = sizeof cases / sizeof *cases;
    while (argc == 3 && chosen < known && strcmp(argv[1], cases[chosen].name)) chosen++;
    require(argc == 3 && chosen < known && (count = atoi(argv[2])) >= CALLS_EACH && size > 1,
            "usage: growth communicators|cancel-queued|cancel-arrived|freed-sends|waitsome COUNT, on 2 or more ranks");
    words = malloc(count * sizeof *words);
    requests = malloc(count * sizeof *requests);
    statuses = malloc(count * sizeof *statuses);
    for (int i = 0; i < count; i++) words[i] = i;
    cases[chosen].run();
    MPI_Finalize();
    printf("%s %d on rank %d: %.2f s\n", argv[1], count, rank, (double)clock() / CLOCKS_PER_SEC);
    return 0;
}
