/* Spawns itself, as the argument says. A child gets the same argument. */

#include <dirent.h>
#include <malloc.h>
#include <signal.h>
#include <unistd.h>

#include "check.h"

static char *program;

static MPI_Comm spawn(char *way, int count, MPI_Info info, MPI_Comm parents) {
    MPI_Comm children;
    int codes[] = {UNTOUCHED, UNTOUCHED, UNTOUCHED, UNTOUCHED}, root = QUERY(MPI_Comm_size, parents) - 1;
    int is_root = QUERY(MPI_Comm_rank, parents) == root;
    char *arguments[] = {way, ":", "two words", NULL};
    OK(MPI_Comm_spawn(is_root ? program : NULL, arguments, is_root ? count : -1, info, root, parents, &children, codes));
    CHECK(QUERY(MPI_Comm_remote_size, children) == count && codes[count - 1] == MPI_SUCCESS && codes[count] == UNTOUCHED);
    return children;
}

/* Short and long messages between all pairs, collectives, constructors and a window. */
static void use(MPI_Comm inter, int is_high) {
    enum { LONG = 300000 };
    MPI_Comm all, copy, node, half;
    MPI_Intercomm_merge(inter, is_high, &all);
    int rank = QUERY(MPI_Comm_rank, all), size = QUERY(MPI_Comm_size, all), *out = blank(LONG), *in = blank(LONG);
    for (int step = 1; step < size; step++)
        for (int count = 1; count <= LONG; count += LONG - 1) {
            int to = (rank + step) % size, from = (rank + size - step) % size;
            for (int i = 0; i < count; i++)
                out[i] = datum(rank, to, i);
            MPI_Sendrecv(out, count, MPI_INT, to, 0, in, count, MPI_INT, from, 0, all, MPI_STATUS_IGNORE);
            CHECK(in[0] == datum(from, rank, 0) && in[count - 1] == datum(from, rank, count - 1));
        }
    MPI_Comm_dup(all, &copy);
    MPI_Comm_split(copy, rank % 2, -rank, &half);
    for (int i = 0; i < 10; i++) {
        MPI_Allreduce(&rank, in, 1, MPI_INT, MPI_SUM, copy);
        MPI_Allreduce(&rank, in + 1, 1, MPI_INT, MPI_MIN, half);
        CHECK(in[0] == size * (size - 1) / 2 && in[1] == rank % 2);
    }
    MPI_Comm_split_type(all, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
    CHECK(QUERY(MPI_Comm_size, node) <= world_size);
    MPI_Win window;
    int *counter, one = 1;
    MPI_Win_allocate(sizeof(int), sizeof(int), MPI_INFO_NULL, all, &counter, &window);
    *counter = 0;
    MPI_Win_fence(0, window);
    MPI_Accumulate(&one, 1, MPI_INT, size - 1, 0, 1, MPI_INT, MPI_SUM, window);
    MPI_Win_fence(0, window);
    CHECK(*counter == (rank == size - 1 ? size : 0));
    MPI_Win_free(&window);
    MPI_Comm *made[] = {&all, &copy, &node, &half};
    for (int i = 0; i < LENGTH(made); i++)
        MPI_Comm_free(made[i]);
    free(out), free(in);
}

/* Two jobs that have only their parents in common become the groups of an intercommunicator. */
static void cousins(MPI_Comm parent) {
    MPI_Comm first, second, merged, both;
    if (parent == MPI_COMM_NULL) {
        first = spawn("cousins", 2, MPI_INFO_NULL, MPI_COMM_WORLD);
        second = spawn("cousins", 1, MPI_INFO_NULL, MPI_COMM_WORLD);
    } else {
        first = second = parent;
    }
    if (parent != MPI_COMM_NULL && world_size == 1) {
        MPI_Intercomm_create(MPI_COMM_WORLD, 0, second, 0, 3, &both);
    } else {
        MPI_Intercomm_merge(first, parent != MPI_COMM_NULL, &merged);
        MPI_Intercomm_create(merged, 0, second, 0, 3, &both);
    }
    use(both, parent != MPI_COMM_NULL && world_size == 1);
}

static int lines_or_entries(const char *path) {
    int count = 0;
    DIR *folder = opendir(path);
    FILE *file = folder ? NULL : fopen(path, "r");
    for (int c = 0; folder ? readdir(folder) != NULL : (c = getc(file)) != EOF;)
        count += folder || c == '\n';
    folder ? closedir(folder) : fclose(file);
    return count;
}

static void loop(MPI_Comm parent) {
    int pid = getpid(), rounds = atoi(getenv("ROUNDS")), *pids = blank(rounds);
    if (parent != MPI_COMM_NULL) {
        MPI_Send(&pid, 1, MPI_INT, 0, 0, parent);
        MPI_Comm_disconnect(&parent);
        return;
    }
    long before[3] = {0};
    for (int round = 0; round < rounds; round++) {
        MPI_Comm child = spawn("loop", 1, MPI_INFO_NULL, MPI_COMM_SELF);
        MPI_Recv(pids + round, 1, MPI_INT, 0, 0, child, MPI_STATUS_IGNORE);
        MPI_Comm_disconnect(&child);
        if (round != 4 && round != rounds - 1)
            continue;
        for (int i = 0; i <= round; i++)
            while (kill(pids[i], 0) == 0)
                MPI_Iprobe(0, 0, MPI_COMM_SELF, &query_result, MPI_STATUS_IGNORE), usleep(1000);
        long now[] = {lines_or_entries("/proc/self/fd"), lines_or_entries("/proc/self/maps"), mallinfo2().uordblks};
        if (round == 4)
            memcpy(before, now, sizeof now);
        /* The last few children may not have been let go of yet. Each that has keeps its place in the table of peers,
         * and on a network in the provider's address vector. */
        printf("grown by %ld descriptors, %ld mappings and %ld bytes\n", now[0] - before[0], now[1] - before[1], now[2] - before[2]);
        CHECK(now[0] <= before[0] + 4 && now[1] <= before[1] + 4 && now[2] <= before[2] + 16384 + atol(getenv("BYTES_EACH")) * round);
    }
}

static void errors(void) {
    MPI_Comm comm;
    char port[MPI_MAX_PORT_NAME], found[MPI_MAX_PORT_NAME];
    int codes[] = {UNTOUCHED, UNTOUCHED}, code;
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    code = MPI_Comm_spawn("/no/such/program", MPI_ARGV_NULL, 2, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &comm, codes);
    CHECK(class_of(code) == MPI_ERR_SPAWN && mentions(code, "cannot find the program") && comm == MPI_COMM_NULL);
    CHECK(world_rank > 0 || codes[1] == MPI_ERR_SPAWN);
    code = MPI_Comm_spawn("true", MPI_ARGV_NULL, 2, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &comm, MPI_ERRCODES_IGNORE);
    CHECK(class_of(code) == MPI_ERR_SPAWN && mentions(code, "without calling MPI_Init"));

    MPI_Info hasty;
    MPI_Info_create(&hasty);
    MPI_Info_set(hasty, "timeout", "1");
    MPI_Open_port(MPI_INFO_NULL, port);
    CHECK(mentions(MPI_Comm_connect(port, hasty, 0, MPI_COMM_WORLD, &comm), "nobody has accepted"));
    if (world_rank == 0) {
        FAILS(MPI_ERR_NAME, MPI_Lookup_name("a/b c", MPI_INFO_NULL, found));
        OK(MPI_Publish_name("a/b c", MPI_INFO_NULL, port));
        FAILS(MPI_ERR_SERVICE, MPI_Publish_name("a/b c", MPI_INFO_NULL, port));
        CHECK(MPI_Lookup_name("a/b c", MPI_INFO_NULL, found) == MPI_SUCCESS && strcmp(found, port) == 0);
        OK(MPI_Unpublish_name("a/b c", MPI_INFO_NULL, port));
        FAILS(MPI_ERR_SERVICE, MPI_Unpublish_name("a/b c", MPI_INFO_NULL, port));
    }
    MPI_Close_port(port);
    CHECK(mentions(MPI_Comm_connect(port, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &comm), "nobody serves"));
    FAILS(MPI_ERR_PORT, MPI_Comm_accept(port, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &comm));
    FAILS(MPI_ERR_PORT, MPI_Comm_connect("nonsense", MPI_INFO_NULL, 0, MPI_COMM_WORLD, &comm));
}

/* Two jobs that are started apart find each other by a name. */
static void meet(int is_server) {
    MPI_Comm other;
    char port[MPI_MAX_PORT_NAME];
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    if (world_rank == 0 && is_server)
        OK(MPI_Open_port(MPI_INFO_NULL, port) || MPI_Publish_name("service", MPI_INFO_NULL, port));
    while (world_rank == 0 && !is_server && MPI_Lookup_name("service", MPI_INFO_NULL, port) != MPI_SUCCESS)
        usleep(10000);
    (is_server ? MPI_Comm_accept : MPI_Comm_connect)(port, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &other);
    use(other, !is_server);
    MPI_Comm_disconnect(&other);
}

int main(int argc, char **argv) {
    MPI_Comm parent;
    char *way = argv[1], host[MPI_MAX_PROCESSOR_NAME];
    program = argv[0];
    start();
    MPI_Comm_get_parent(&parent);
    int is_child = parent != MPI_COMM_NULL;
    CHECK(argc == (is_child ? 4 : 2) && (!is_child || strcmp(argv[3], "two words") == 0));
    if (strcmp(way, "use") == 0) {
        MPI_Get_processor_name(host, &query_result);
        printf("%s %d is on %s\n", is_child ? "child" : "parent", world_rank, host);
        use(is_child ? parent : spawn(way, 3, MPI_INFO_NULL, MPI_COMM_WORLD), is_child);
    } else if (strcmp(way, "abort") == 0) {
        if (is_child)
            MPI_Abort(MPI_COMM_WORLD, 42);
        MPI_Barrier(spawn(way, 1, MPI_INFO_NULL, MPI_COMM_WORLD));
    } else if (strcmp(way, "cousins") == 0) {
        cousins(parent);
    } else if (strcmp(way, "loop") == 0) {
        loop(parent);
    } else if (strcmp(way, "errors") == 0) {
        errors();
    } else {
        meet(strcmp(way, "server") == 0);
    }
    return is_child ? MPI_Finalize() : finish();
}
