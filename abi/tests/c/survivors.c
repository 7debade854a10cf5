/* One or two ranks are killed at random times, in any call. The others recover, and must have the same history.
 *
 *   survivors SEED */

#include <signal.h>
#include <time.h>

#include "check.h"

static unsigned long long state;
static int below(int bound) { return (int)(((state = state * 6364136223846793005ull + 1442695040888963407ull) >> 33) % bound); }

static void die_in(long microseconds) {
    timer_t timer;
    CHECK(timer_create(CLOCK_MONOTONIC, &(struct sigevent){.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGKILL}, &timer) == 0);
    timer_settime(timer, 0, &(struct itimerspec){.it_value.tv_nsec = 1000 * microseconds}, NULL);
}

static int has_worked(int code) {
    CHECK(code == MPI_SUCCESS || class_of(code) == MPIX_ERR_PROC_FAILED || class_of(code) == MPIX_ERR_REVOKED);
    return code == MPI_SUCCESS;
}

/* A bit for each of the ranks of the world that a communicator has. */
static int members_of(MPI_Comm comm) {
    MPI_Group group, world;
    int bits = 0, rank;
    MPI_Comm_group(comm, &group), MPI_Comm_group(MPI_COMM_WORLD, &world);
    for (int i = 0; i < QUERY(MPI_Comm_size, comm); i++)
        MPI_Group_translate_ranks(group, 1, &i, world, &rank), bits |= 1 << rank;
    MPI_Group_free(&group), MPI_Group_free(&world);
    return bits;
}

/* A long message round the ring, which a revocation must end, and a reduction. */
static int work(MPI_Comm comm) {
    static int sent[20000], got[20000];
    int rank = QUERY(MPI_Comm_rank, comm), size = QUERY(MPI_Comm_size, comm), own = 1 << world_rank, all;
    int next = (rank + 1) % size, previous = (rank + size - 1) % size;
    sent[LENGTH(sent) - 1] = next;
    if (!has_worked(MPI_Sendrecv(sent, LENGTH(sent), MPI_INT, next, 0, got, LENGTH(got), MPI_INT, previous, 0, comm, MPI_STATUS_IGNORE))
        || !has_worked(MPI_Allreduce(&own, &all, 1, MPI_INT, MPI_SUM, comm)))
        return 0;
    CHECK(got[LENGTH(got) - 1] == rank && all == members_of(comm));
    return 1;
}

int main(int argc, char **argv) {
    CHECK(argc == 2);
    start();
    state = atoi(argv[1]);
    MPI_Comm comm, shrunk;
    MPI_Request request;
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    /* Rank 0 is the first coordinator, so it is often a victim. */
    int victims = 1 << below(world_size) | 1 << below(2) * below(world_size), death = 1 + below(3000);
    int survivors = ((1 << world_size) - 1) & ~victims, first = victims & -victims;
    death += first == 1 << world_rank ? 0 : below(2000);
    state = atoi(argv[1]);

    unsigned history = 0;
    for (int step = 0, good = 0; good < 3; step++) {
        if (step == 1 && victims >> world_rank & 1)
            die_in(death);
        int has_passed = work(comm), flag = ~(2 << world_rank | !has_passed), members = members_of(comm);
        if (!has_passed)
            OK(MPIX_Comm_revoke(comm));
        int is_whole = has_worked(step % 2 ? MPIX_Comm_agree(comm, &flag)
                                           : (MPIX_Comm_iagree(comm, &flag, &request), MPI_Wait(&request, MPI_STATUS_IGNORE)));
        CHECK((flag & survivors << 1) == 0 && (!is_whole || (~flag >> 1) == members));
        history = (history * 31 + flag) * 31 + is_whole;
        good += is_whole && flag & 1 && members == survivors;
        /* It also shrinks for no reason, so that ranks die in that call too. */
        if (!is_whole || !(flag & 1) || below(3) == 0) {
            OK(step % 2 ? MPIX_Comm_shrink(comm, &shrunk)
                        : (MPIX_Comm_ishrink(comm, &shrunk, &request), MPI_Wait(&request, MPI_STATUS_IGNORE)));
            MPI_Comm_free(&comm);
            comm = shrunk;
            CHECK((members_of(comm) & survivors) == survivors);
            history = history * 31 + members_of(comm);
        }
    }
    unsigned extremes[2] = {history, ~history};
    OK(MPI_Allreduce(MPI_IN_PLACE, extremes, 2, MPI_UNSIGNED, MPI_MAX, comm));
    CHECK(extremes[0] == history && extremes[1] == ~history);

    MPI_Group failed;
    int flag = 1, deaths = __builtin_popcount(victims);
    FAILS(MPIX_ERR_PROC_FAILED, MPIX_Comm_agree(MPI_COMM_WORLD, &flag));
    CHECK(MPIX_Comm_get_failed(MPI_COMM_WORLD, &failed) == MPI_SUCCESS && QUERY(MPI_Group_size, failed) == deaths);
    CHECK(QUERY(MPIX_Comm_ack_failed, MPI_COMM_WORLD, 1) == 1 && QUERY(MPIX_Comm_ack_failed, MPI_COMM_WORLD, 99) == deaths);
    CHECK(MPIX_Comm_agree(MPI_COMM_WORLD, &flag) == MPI_SUCCESS && !QUERY(MPIX_Comm_is_revoked, comm));
    MPI_Irecv(NULL, 0, MPI_INT, MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, &request);
    MPI_Send(NULL, 0, MPI_INT, world_rank, 0, MPI_COMM_WORLD);
    OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
    if (QUERY(MPI_Comm_rank, comm) == 0)
        printf("survivors: %d\n", world_size - deaths);
    return finish();
}
