/* How a parent and its two children end, in the way that the argument names. The parent prints "done" if it gets through. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static MPI_Comm other;
static int is_child, rank;

static void compute(double seconds) {
    int flag;
    for (double end = MPI_Wtime() + seconds; MPI_Wtime() < end; usleep(5000))
        MPI_Iprobe(0, 0, MPI_COMM_SELF, &flag, MPI_STATUS_IGNORE);
}

static void finish(void) {
    MPI_Comm_disconnect(&other);
    MPI_Finalize();
    if (!is_child) puts("done");
}

static void partitions(void) {
    int data[4] = {0, 0, 0, is_child ? 5 : 0};
    MPI_Request request;
    if (is_child) MPI_Psend_init(data, 2, 2, MPI_INT, 0, 0, other, MPI_INFO_NULL, &request);
    else MPI_Precv_init(data, 2, 2, MPI_INT, 0, 0, other, MPI_INFO_NULL, &request);
    MPI_Start(&request);
    if (is_child) MPI_Pready_range(0, 1, request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Request_free(&request);
    if (data[3] != 5) exit(9);
}

static void cancel_after_the_receiver_has_finalized(void) {
    int is_cancelled;
    MPI_Request request;
    MPI_Status status;
    MPI_Issend(&rank, 1, MPI_INT, 0, 0, other, &request);
    compute(1);
    MPI_Cancel(&request);
    MPI_Wait(&request, &status);
    MPI_Test_cancelled(&status, &is_cancelled);
    if (!is_cancelled) exit(9);
}

static void fail_after_a_window_has_been_freed(void) {
    MPI_Comm both;
    MPI_Win window;
    MPI_Intercomm_merge(other, is_child, &both);
    MPI_Win_create(&rank, sizeof rank, 1, MPI_INFO_NULL, both, &window);
    MPI_Win_free(&window);
    MPI_Comm_disconnect(&both);
    MPI_Comm_disconnect(&other);
    compute(is_child ? 0.5 : 1.5);
    if (is_child) _exit(3);
}

static void use_a_session(void) {
    MPI_Session session;
    MPI_Group group;
    MPI_Comm comm;
    MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
    MPI_Group_from_session_pset(session, "mpi://WORLD", &group);
    MPI_Comm_create_from_group(group, "later", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm);
    MPI_Comm_free(&comm);
    MPI_Group_free(&group);
    MPI_Session_finalize(&session);
}

int main(int argc, char **argv) {
    const char *way = argv[1];
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (!strcmp(way, "atexit")) atexit(finish);
    MPI_Comm_get_parent(&other);
    is_child = other != MPI_COMM_NULL;
    if (!is_child) MPI_Comm_spawn(argv[0], argv + 1, 2, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &other, MPI_ERRCODES_IGNORE);
    MPI_Barrier(other);
    if (!strcmp(way, "atexit")) return 0;
    if (!strcmp(way, "partitions") && rank == 0) partitions();
    if (!strcmp(way, "cancel") && !is_child) cancel_after_the_receiver_has_finalized();
    if (!strcmp(way, "window")) fail_after_a_window_has_been_freed();
    if (!strcmp(way, "crash") && rank == 1) sleep(1), _exit(3);
    if (!strcmp(way, "crash") && !is_child) MPI_Recv(&rank, 1, MPI_INT, 1, 0, other, MPI_STATUS_IGNORE);
    MPI_Finalize();
    if (!strcmp(way, "session")) use_a_session();
    if (!is_child) puts("done");
    return 0;
}
