/* Files: modes, pointers, representations, and calls on which ranks disagree. It needs an empty folder to run in. */

#include <dirent.h>
#include <fcntl.h>
#include <unistd.h>

#include "check.h"

enum { SCRATCH = MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE };

static MPI_File opened(const char *name, int mode) {
    MPI_File file;
    OK(MPI_File_open(MPI_COMM_WORLD, name, mode, MPI_INFO_NULL, &file));
    return file;
}

static MPI_Offset offset_from(int (*query)(MPI_File, MPI_Offset *), MPI_File file) {
    MPI_Offset offset = UNTOUCHED;
    OK(query(file, &offset));
    return offset;
}

static int entries(void) {
    DIR *folder = opendir(".");
    int count = -2;
    while (readdir(folder))
        count++;
    closedir(folder);
    return count;
}

static void modes(void) {
    MPI_File file = opened("ufs:a", MPI_MODE_CREATE | MPI_MODE_EXCL | MPI_MODE_WRONLY), other;
    OK(MPI_File_write_at(file, 4 * world_rank, &world_rank, 1, MPI_INT, MPI_STATUS_IGNORE));
    FAILS(MPI_ERR_ACCESS, MPI_File_read_at(file, 0, &query_result, 1, MPI_INT, MPI_STATUS_IGNORE));
    OK(MPI_File_close(&file));
    CHECK(file == MPI_FILE_NULL);

    int exclusive = MPI_MODE_CREATE | MPI_MODE_EXCL | MPI_MODE_RDWR;
    FAILS(MPI_ERR_FILE_EXISTS, MPI_File_open(MPI_COMM_WORLD, "a", exclusive, MPI_INFO_NULL, &other));
    FAILS(MPI_ERR_AMODE, MPI_File_open(MPI_COMM_WORLD, "a", MPI_MODE_RDONLY | MPI_MODE_CREATE, MPI_INFO_NULL, &other));
    FAILS(MPI_ERR_BAD_FILE, MPI_File_open(MPI_COMM_WORLD, ".", MPI_MODE_RDONLY, MPI_INFO_NULL, &other));
    int code = MPI_File_open(MPI_COMM_WORLD, "no/such", SCRATCH, MPI_INFO_NULL, &other);
    CHECK(class_of(code) == MPI_ERR_NO_SUCH_FILE && mentions(code, "no/such") && other == MPI_FILE_NULL);

    file = opened("lustre:a", MPI_MODE_RDONLY | MPI_MODE_APPEND | MPI_MODE_DELETE_ON_CLOSE);
    CHECK(offset_from(MPI_File_get_position, file) == 4 * world_size);
    CHECK(offset_from(MPI_File_get_position_shared, file) == 4 * world_size && entries() == 1);
    FAILS(MPI_ERR_READ_ONLY, MPI_File_write_all(file, &world_rank, 1, MPI_INT, MPI_STATUS_IGNORE));
    OK(MPI_File_close(&file));
    CHECK(access("a", F_OK) != 0);
}

static void pointers(void) {
    MPI_File file = opened("nfs:b", SCRATCH);
    MPI_Datatype every_third = committed_resized(MPI_INT, 0, 12);
    OK(MPI_File_set_size(file, 8 + 12 * 5 + 4));
    OK(MPI_File_set_view(file, 8, MPI_INT, every_third, "native", MPI_INFO_NULL));
    MPI_Type_free(&every_third);
    OK(MPI_File_seek(file, -1, MPI_SEEK_END));
    OK(MPI_File_seek_shared(file, 0, MPI_SEEK_END));
    CHECK(offset_from(MPI_File_get_position, file) == 5 && offset_from(MPI_File_get_position_shared, file) == 6);
    FAILS(MPI_ERR_ARG, MPI_File_seek(file, -7, MPI_SEEK_END));

    /* Each rank's records land once, in any order, and the ordered ones in the order of the ranks. */
    enum { RECORDS = 200 };
    MPI_Request requests[RECORDS];
    int records[RECORDS], all[MAX_RANKS * (RECORDS + 1)], seen[MAX_RANKS] = {0};
    OK(MPI_File_set_view(file, 0, MPI_INT, MPI_INT, "native", MPI_INFO_NULL));
    OK(MPI_File_write_ordered(file, &world_rank, 1, MPI_INT, MPI_STATUS_IGNORE));
    for (int i = 0; i < RECORDS; i++) {
        records[i] = i * MAX_RANKS + world_rank;
        OK(MPI_File_iwrite_shared(file, &records[i], 1, MPI_INT, &requests[i]));
    }
    OK(MPI_Waitall(RECORDS, requests, MPI_STATUSES_IGNORE));
    OK(MPI_File_sync(file));
    MPI_Status status;
    OK(MPI_File_read_at_all(file, 0, all, LENGTH(all), MPI_INT, &status));
    CHECK(QUERY(MPI_Get_count, &status, MPI_INT) == world_size * (RECORDS + 1));
    for (int i = 0; i < world_size * (RECORDS + 1); i++)
        CHECK(i < world_size ? all[i] == i : all[i] / MAX_RANKS == seen[all[i] % MAX_RANKS]++);
    OK(MPI_File_close(&file));
}

/* A nonblocking collective ends while the ranks stay outside MPI. */
static void overlap(void) {
    MPI_File file = opened("c", SCRATCH);
    MPI_Datatype turn = committed_resized(MPI_INT, 0, 4 * world_size);
    enum { COUNT = 300000 };
    int *ints = blank(COUNT), last = 0, descriptor = open("c", O_RDONLY);
    MPI_Request request;
    OK(MPI_File_set_view(file, 4 * world_rank, MPI_INT, turn, "native", MPI_INFO_NULL));
    OK(MPI_File_iwrite_all(file, ints, COUNT, MPI_INT, &request));
    while (pread(descriptor, &last, 4, 4 * (COUNT * world_size - 1)) != 4 || last != UNTOUCHED)
        usleep(1000);
    OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
    OK(MPI_File_close(&file));
    MPI_Type_free(&turn), close(descriptor), free(ints);
}

/* The representation "wide" stores an int as a double. */
static int wide_extent(MPI_Datatype type, MPI_Aint *extent, void *state) {
    (void)state;
    return *extent = 8, type == MPI_INT ? MPI_SUCCESS : MPI_ERR_TYPE;
}

static int widen(void *user, MPI_Datatype type, int count, void *stored, MPI_Offset first, void *state) {
    (void)type, (void)state;
    for (int i = 0; i < count; i++)
        ((double *)stored)[i] = ((int *)user)[first + i];
    return MPI_SUCCESS;
}

static int narrow(void *user, MPI_Datatype type, int count, void *stored, MPI_Offset first, void *state) {
    (void)type, (void)state;
    for (int i = 0; i < count; i++)
        ((int *)user)[first + i] = ((double *)stored)[i];
    return MPI_SUCCESS;
}

static void representations(void) {
    MPI_File file = opened("d", SCRATCH);
    MPI_Datatype pair;
    MPI_Status status;
    MPI_Aint extent;
    long longs[2] = {0x01020300 + world_rank, -2}, back[3] = {0};
    unsigned char bytes[12];
    MPI_Type_vector(2, 1, 2, MPI_LONG, &pair);
    MPI_Type_commit(&pair);
    OK(MPI_File_set_view(file, 12 * world_rank, MPI_LONG, pair, "external32", MPI_INFO_NULL));
    CHECK(MPI_File_get_type_extent(file, pair, &extent) == MPI_SUCCESS && extent == 12);
    OK(MPI_File_write_all(file, longs, 2, MPI_LONG, &status));
    CHECK(QUERY(MPI_Get_count, &status, MPI_LONG) == 2);
    OK(MPI_File_read_at_all(file, 0, back, 3, MPI_LONG, &status));
    CHECK(QUERY(MPI_Get_count, &status, MPI_LONG) == (world_rank + 1 < world_size ? 3 : 2) && !memcmp(back, longs, sizeof longs));
    OK(MPI_File_set_view(file, 12 * world_rank, MPI_BYTE, MPI_BYTE, "internal", MPI_INFO_NULL));
    OK(MPI_File_read(file, bytes, 12, MPI_BYTE, MPI_STATUS_IGNORE));
    CHECK(!memcmp(bytes, (unsigned char[]){1, 2, 3, world_rank, 0, 0, 0, 0, 255, 255, 255, 254}, 12));

    int ints[2] = {world_rank, -5}, ints_back[2];
    double doubles[2];
    MPI_Request request;
    FAILS(MPI_ERR_UNSUPPORTED_DATAREP, MPI_File_set_view(file, 0, MPI_INT, MPI_INT, "wide", MPI_INFO_NULL));
    OK(MPI_Register_datarep("wide", narrow, widen, wide_extent, NULL));
    FAILS(MPI_ERR_DUP_DATAREP, MPI_Register_datarep("wide", narrow, widen, wide_extent, NULL));
    OK(MPI_File_set_view(file, 0, MPI_INT, MPI_INT, "wide", MPI_INFO_NULL));
    OK(MPI_File_write_ordered(file, ints, 2, MPI_INT, MPI_STATUS_IGNORE));
    OK(MPI_File_iread_at_all(file, 2 * world_rank, ints_back, 2, MPI_INT, &request));
    OK(MPI_Wait(&request, &status));
    CHECK(QUERY(MPI_Get_count, &status, MPI_INT) == 2 && !memcmp(ints, ints_back, sizeof ints));
    OK(MPI_File_set_view(file, 0, MPI_DOUBLE, MPI_DOUBLE, "native", MPI_INFO_NULL));
    OK(MPI_File_read_ordered(file, doubles, 2, MPI_DOUBLE, MPI_STATUS_IGNORE));
    CHECK(doubles[0] == world_rank && doubles[1] == -5);
    OK(MPI_File_close(&file));
    MPI_Type_free(&pair);
}

static void disagreements(void) {
    MPI_File file = opened("e", SCRATCH), other;
    FAILS(MPI_ERR_NOT_SAME, MPI_File_open(MPI_COMM_WORLD, "e", world_rank ? MPI_MODE_RDONLY : MPI_MODE_RDWR, MPI_INFO_NULL, &other));
    FAILS(MPI_ERR_NOT_SAME, MPI_File_set_size(file, world_rank));
    int code = world_rank ? MPI_File_sync(file) : MPI_File_write_all(file, NULL, 0, MPI_INT, MPI_STATUS_IGNORE);
    CHECK(class_of(code) == MPI_ERR_NOT_SAME && mentions(code, "MPI_File_sync") && mentions(code, "write on rank 0"));
    FAILS(MPI_ERR_ARG, MPI_File_write_at_all(file, world_rank == 1 ? -1 : 0, &world_rank, 1, MPI_INT, MPI_STATUS_IGNORE));
    FAILS(MPI_ERR_TYPE, MPI_File_write_all(file, &world_rank, 1, world_rank ? MPI_INT : MPI_DATATYPE_NULL, MPI_STATUS_IGNORE));
    CHECK(offset_from(MPI_File_get_size, file) == 0);
    OK(MPI_File_close(&file));
}

int main(void) {
    start();
    modes();
    pointers();
    overlap();
    representations();
    if (world_size > 1)
        disagreements();
    CHECK(entries() == 0);
    return finish();
}
