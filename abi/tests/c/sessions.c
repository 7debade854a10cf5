/* Uses sessions in the way that the argument names. */

#include "check.h"

static int errors_seen;
static void count_error(MPI_Session *session, int *code, ...) { (void)session, (void)code, errors_seen++; }

/* Opens a session, sums over the ranks from `first` on, and ends it. */
static void work(int first) {
    MPI_Session session;
    MPI_Errhandler handler;
    MPI_Group world, some;
    MPI_Comm comm;
    MPI_Session_create_errhandler(count_error, &handler);
    OK(MPI_Session_init(MPI_INFO_NULL, handler, &session));
    MPI_Errhandler_free(&handler);
    int seen = errors_seen;
    CHECK(MPI_Group_from_session_pset(session, "mpi://NOBODY", &world) != MPI_SUCCESS && errors_seen == seen + 1);
    MPI_Group_from_session_pset(session, "mpi://WORLD", &world);
    MPI_Group_rank(world, &world_rank);
    MPI_Group_size(world, &world_size);
    MPI_Group_range_incl(world, 1, (int[][3]){{first, world_size - 1, 1}}, &some);
    if (world_rank >= first) {
        int one = 1, sum, size = world_size - first, rank = world_rank - first;
        void *buffer;
        MPI_Session_attach_buffer(session, MPI_BUFFER_AUTOMATIC, 0);
        MPI_Comm_create_from_group(some, "work", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm);
        MPI_Bsend(&one, 1, MPI_INT, (rank + 1) % size, 0, comm);
        MPI_Recv(&one, 1, MPI_INT, MPI_ANY_SOURCE, 0, comm, MPI_STATUS_IGNORE);
        for (int i = 0; i < 10; i++)
            CHECK(MPI_Allreduce(&one, &sum, 1, MPI_INT, MPI_SUM, comm) == MPI_SUCCESS && sum == size);
        MPI_Session_detach_buffer(session, &buffer, &sum);
        MPI_Comm_free(&comm);
    }
    MPI_Group_free(&world);
    MPI_Group_free(&some);
    CHECK(MPI_Session_finalize(&session) == MPI_SUCCESS && session == MPI_SESSION_NULL);
}

int main(int argc, char **argv) {
    int flag;
    CHECK(argc == 2);
    if (strcmp(argv[1], "again") == 0) {
        work(0), work(1), work(0);
        CHECK(MPI_Initialized(&flag) == MPI_SUCCESS && !flag);
    } else if (strcmp(argv[1], "some") == 0) {
        /* Rank 0 makes no MPI call, and rank 1 no communicator. */
        world_size = atoi(getenv("PMI_SIZE"));
        if (atoi(getenv("PMI_RANK")) > 0)
            work(2);
    } else if (strcmp(argv[1], "beside") == 0) {
        MPI_Session open;
        work(1);
        start();
        work(0);
        MPI_Barrier(MPI_COMM_WORLD);
        MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &open);
        MPI_Finalize();
        work(0);
        MPI_Session_finalize(&open);
    } else {
        start();
        MPI_Finalize();
        work(0);
        CHECK(MPI_Finalized(&flag) == MPI_SUCCESS && flag);
    }
    printf("rank %d of %d passed\n", world_rank, world_size);
    return 0;
}
