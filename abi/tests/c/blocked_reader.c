/* Ends the job, in the way that the first argument names, while other threads wait for input that never comes. Before
 * that it leaves output in the buffers of stdout and of the file that the second argument names. */

#include "check.h"

#include <pthread.h>
#include <unistd.h>

static void *read_line(void *stream) {
    char line[100];
    return fgets(line, sizeof line, stream) ? stream : NULL;
}

/* Returns once a thread holds the stream's lock, as it does for as long as it waits. */
static void start_reader(FILE *stream) {
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, read_line, stream) == 0);
    while (ftrylockfile(stream) == 0) {
        funlockfile(stream);
        usleep(1000);
    }
}

static int silent_pipe(void) {
    int ends[2];
    CHECK(pipe(ends) == 0);
    return ends[0];
}

static void flush_everything(void) { fflush(NULL); }

int main(int argc, char **argv) {
    CHECK(argc == 3);
    const char *way = argv[1];
    if (strcmp(way, "before-init") != 0)
        start();
    /* The other ranks are left waiting. */
    if (world_rank != 0)
        MPI_Recv(NULL, 0, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);

    FILE *file = fopen(argv[2], "w");
    fputs("saved", file);
    fputs("last words", stdout);
    dup2(silent_pipe(), STDIN_FILENO);
    start_reader(stdin);
    start_reader(fdopen(silent_pipe(), "r"));

    if (strcmp(way, "blocked-exit-handler") == 0)
        atexit(flush_everything);
    if (strcmp(way, "fatal-error") == 0)
        MPI_Send(NULL, -1, MPI_INT, 0, 0, MPI_COMM_WORLD);
    MPI_Abort(MPI_COMM_WORLD, 42);
}
