/* Rank 0 limits its address space, and makes objects of the kind that the argument names until a call fails. */

#include "check.h"
#include <sys/resource.h>
#include <unistd.h>

static int make(const char *kind) {
    static int word;
    MPI_Request request;
    MPI_Group group;
    if (!strcmp(kind, "receive"))
        return MPI_Irecv(&word, 1, MPI_INT, 1, 0, MPI_COMM_WORLD, &request);
    if (!strcmp(kind, "send"))
        return MPI_Issend(&word, 1, MPI_INT, 1, 0, MPI_COMM_WORLD, &request);
    if (!strcmp(kind, "persistent"))
        return MPI_Send_init(&word, 1, MPI_INT, 1, 0, MPI_COMM_WORLD, &request);
    if (!strcmp(kind, "collective"))
        return MPI_Ibarrier(MPI_COMM_SELF, &request);
    if (!strcmp(kind, "communicator"))
        return MPI_Comm_dup(MPI_COMM_SELF, &(MPI_Comm){MPI_COMM_NULL});
    if (!strcmp(kind, "datatype"))
        return MPI_Type_vector(3, 1, 2, MPI_INT, &(MPI_Datatype){MPI_DATATYPE_NULL});
    if (!strcmp(kind, "group"))
        return MPI_Comm_group(MPI_COMM_WORLD, &group);
    return MPI_Info_create(&(MPI_Info){MPI_INFO_NULL});
}

int main(int argc, char **argv) {
    start();
    CHECK(argc == 2);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    if (world_rank == 0) {
        long pages, made = 0;
        CHECK(fscanf(fopen("/proc/self/statm", "r"), "%ld", &pages) == 1);
        rlim_t limit = pages * sysconf(_SC_PAGESIZE) + (30 << 20);
        CHECK(setrlimit(RLIMIT_AS, &(struct rlimit){limit, limit}) == 0);
        int code;
        while ((code = make(argv[1])) == MPI_SUCCESS)
            made++;
        CHECK(class_of(code) == MPI_ERR_NO_MEM && made > 2000);
    }
    CHECK(MPI_Barrier(MPI_COMM_WORLD) == MPI_SUCCESS);
    return finish();
}
