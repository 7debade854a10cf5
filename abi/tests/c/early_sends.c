/* Short blocking sends that come before their receives: early_sends PATTERN COUNT WORDS
 *
 *   ring    each rank sends to the next, and only then receives
 *   fan-in  all send to rank 0, which receives after a barrier
 *   behind  on 3 ranks whose limit COUNT such messages fill: a short send waits behind one more, which is then received
 *   ahead   rank 0 sends to rank 1, which lets it run as far ahead as it can, and prints how much it grew in KiB */

#include "check.h"
#include <sys/resource.h>
#include <unistd.h>

static long count, words, *message;

static void send_all(int to) {
    for (long i = 0; i < count; i++) {
        message[0] = message[words - 1] = i;
        MPI_Send(message, words, MPI_LONG, to, i % 3, MPI_COMM_WORLD);
    }
}

/* Every way of receiving must find each sender's messages in order. */
static void receive_all(int senders) {
    long *next = calloc(world_size, sizeof *next);
    for (long i = 0; i < count * senders; i++) {
        MPI_Status status;
        MPI_Message claimed;
        if (i % 1000 == 0) {
            MPI_Mprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &claimed, &status);
            MPI_Mrecv(message, words, MPI_LONG, &claimed, &status);
        } else {
            MPI_Recv(message, words, MPI_LONG, MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &status);
        }
        long expected = next[status.MPI_SOURCE]++;
        CHECK(message[0] == expected && message[words - 1] == expected && status.MPI_TAG == expected % 3);
    }
}

static void take_from_the_middle(void) {
    if (world_rank == 1) {
        /* All leave before rank 0 can grant more eager credits. */
        MPI_Request *requests = calloc(count + 1, sizeof *requests);
        for (long i = 0; i <= count; i++)
            MPI_Isend(message, words, MPI_LONG, 0, i < count ? 3 : 4, MPI_COMM_WORLD, &requests[i]);
        for (long i = 0; i <= count; i++)
            MPI_Wait(&requests[i], MPI_STATUS_IGNORE);
    } else if (world_rank == 2) {
        MPI_Recv(NULL, 0, MPI_LONG, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        MPI_Send(message, words / 2, MPI_LONG, 0, 5, MPI_COMM_WORLD);
        MPI_Send(NULL, 0, MPI_LONG, 0, 6, MPI_COMM_WORLD);
    } else {
        usleep(200000);
        MPI_Probe(1, 4, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        MPI_Send(NULL, 0, MPI_LONG, 2, 0, MPI_COMM_WORLD);
        MPI_Probe(2, 5, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        MPI_Recv(message, words, MPI_LONG, 1, 4, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        MPI_Recv(NULL, 0, MPI_LONG, 2, 6, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        MPI_Recv(message, words, MPI_LONG, 2, 5, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        for (long i = 0; i < count; i++)
            MPI_Recv(message, words, MPI_LONG, 1, 3, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    }
}

static long peak_kib(void) {
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_maxrss;
}

static void let_run_ahead(void) {
    long before = peak_kib(), last = -1;
    while (last != peak_kib()) {
        last = peak_kib();
        for (double since = MPI_Wtime(); MPI_Wtime() - since < 0.5;)
            MPI_Iprobe(0, 99, MPI_COMM_WORLD, &(int){0}, MPI_STATUS_IGNORE);
    }
    for (long i = 0; i < count; i++) {
        MPI_Recv(message, words, MPI_LONG, 0, i % 3, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        CHECK(message[words - 1] == i);
    }
    printf("grew by %ld\n", peak_kib() - before);
}

int main(int argc, char **argv) {
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &world_rank);
    MPI_Comm_size(MPI_COMM_WORLD, &world_size);
    CHECK(argc == 4);
    count = atol(argv[2]), words = atol(argv[3]), message = calloc(words, sizeof *message);
    if (!strcmp(argv[1], "ring")) {
        send_all((world_rank + 1) % world_size);
        receive_all(1);
    } else if (!strcmp(argv[1], "fan-in")) {
        if (world_rank > 0)
            send_all(0);
        MPI_Barrier(MPI_COMM_WORLD);
        receive_all(world_rank > 0 ? 0 : world_size - 1);
    } else if (!strcmp(argv[1], "behind")) {
        take_from_the_middle();
    } else if (world_rank == 0) {
        send_all(1);
    } else {
        let_run_ahead();
    }
    return finish();
}
