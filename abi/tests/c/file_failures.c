/* Collective writes of interleaved ints that go wrong.
 *
 *   full       The folder has room for less than half.
 *   unchecked  The same, and the program ignores what the calls return.
 *   dies       Rank 1, an aggregator, is killed by its first write beyond 4 MiB.
 *   stays      Rank 1 never makes the call.
 *   long       One write and one read of more than 2 GiB, on one rank. */

#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "check.h"

enum { COUNT = 1 << 21 };

static void past_two_gigabytes(MPI_File file) {
    MPI_Count bytes = (1ll << 31) + 12345, moved;
    MPI_Status status;
    char *data = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    data[bytes - 1] = 'z';
    OK(MPI_File_write_at_c(file, 1, data, bytes, MPI_BYTE, &status));
    CHECK(MPI_Get_count_c(&status, MPI_BYTE, &moved) == MPI_SUCCESS && moved == bytes);
    OK(MPI_File_read_at_c(file, 2, data, bytes, MPI_BYTE, &status));
    CHECK(MPI_Get_count_c(&status, MPI_BYTE, &moved) == MPI_SUCCESS && moved == bytes - 1 && data[bytes - 2] == 'z');
}

int main(int argc, char **argv) {
    CHECK(argc == 2);
    start();
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    MPI_File file;
    MPI_Request request;
    int *ints = blank(COUNT), code;
    OK(MPI_File_open(MPI_COMM_WORLD, "field", MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE, MPI_INFO_NULL, &file));
    if (strcmp(argv[1], "long") != 0)
        OK(MPI_File_set_view(file, 4 * world_rank, MPI_INT, committed_resized(MPI_INT, 0, 4 * world_size), "native", MPI_INFO_NULL));

    if (strcmp(argv[1], "long") == 0) {
        past_two_gigabytes(file);
    } else if (strcmp(argv[1], "full") == 0) {
        code = MPI_File_write_all(file, ints, COUNT, MPI_INT, MPI_STATUS_IGNORE);
        CHECK(class_of(code) == MPI_ERR_NO_SPACE && mentions(code, "/field") && mentions(code, "No space left"));
        OK(MPI_File_iwrite_at_all(file, 0, ints, COUNT, MPI_INT, &request));
        FAILS(MPI_ERR_NO_SPACE, MPI_Wait(&request, MPI_STATUS_IGNORE));
        FAILS(MPI_ERR_NO_SPACE, MPI_File_write_at(file, COUNT, ints, 1, MPI_INT, MPI_STATUS_IGNORE));
        FAILS(MPI_ERR_NO_SPACE, MPI_File_preallocate(file, 1 << 30));
        OK(MPI_File_set_size(file, 0));
        OK(MPI_File_write_at_all(file, 0, ints, 1000, MPI_INT, MPI_STATUS_IGNORE));
    } else if (strcmp(argv[1], "unchecked") == 0) {
        for (int i = 0; i < 3; i++)
            MPI_File_write_all(file, ints, COUNT, MPI_INT, MPI_STATUS_IGNORE);
    } else {
        if (world_rank == 1 && strcmp(argv[1], "stays") == 0)
            pause();
        if (world_rank == 1)
            setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0}), setrlimit(RLIMIT_FSIZE, &(struct rlimit){4 << 20, 4 << 20});
        CHECK(mentions(MPI_File_write_all(file, ints, COUNT, MPI_INT, MPI_STATUS_IGNORE), "rank 1"));
        CHECK(MPI_File_close(&file) != MPI_SUCCESS && file == MPI_FILE_NULL);
        return finish();
    }
    OK(MPI_File_close(&file));
    return finish();
}
