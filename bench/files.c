/* Collective writes and reads of one file, for `compare --program`. The file is in the current folder, and in the page cache.
 *
 *   files [arrays]    A 3-D array in blocks, and records that are dealt to the ranks in turn. A size is an edge or a record.
 *   files contiguous  One run for each rank, through MPI and through pwrite and pread.
 *   files memory      The most that a rank holds besides its data, in KiB, after files of 40 and 400 MiB. */
#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

#include "cells.h"

static const char name[] = "files.bench";
static int size, descriptor;
static MPI_File file;
static double *data;
static long count;

static void write_all(void) { MPI_File_write_at_all(file, 0, data, count, MPI_DOUBLE, MPI_STATUS_IGNORE); }
static void read_all(void) { MPI_File_read_at_all(file, 0, data, count, MPI_DOUBLE, MPI_STATUS_IGNORE); }
static void write_alone(void) { MPI_File_write_at(file, 0, data, count, MPI_DOUBLE, MPI_STATUS_IGNORE); }
static void read_alone(void) { MPI_File_read_at(file, 0, data, count, MPI_DOUBLE, MPI_STATUS_IGNORE); }
static void posix_write(void) { require(pwrite(descriptor, data, 8 * count, 8 * count * rank) == 8 * count, "pwrite"); }
static void posix_read(void) { require(pread(descriptor, data, 8 * count, 8 * count * rank) == 8 * count, "pread"); }

static void view(long doubles, MPI_Offset displacement, MPI_Datatype type) {
    data = realloc(data, 8 * (count = doubles));
    for (long i = 0; i < count; i++) data[i] = i * size + rank;
    MPI_Type_commit(&type);
    MPI_File_set_view(file, displacement, MPI_DOUBLE, type, "native", MPI_INFO_NULL);
    MPI_Type_free(&type);
}

static void both_ways(const char *pattern, long figure, void (*write)(void), void (*read)(void)) {
    char label[40];
    sprintf(label, "write_%s", pattern);
    cell(label, figure, write, 1);
    memset(data, 0, 8 * count);
    sprintf(label, "read_%s", pattern);
    cell(label, figure, read, 1);
    for (long i = 0; i < count; i++) require(data[i] == i * size + rank, pattern);
}

/* The fastest dimension is cut first, so that two ranks interleave too. */
static void view_block(int edge) {
    int grid[3] = {0}, edges[3], parts[3], starts[3];
    MPI_Datatype type;
    MPI_Dims_create(size, 3, grid);
    for (int axis = 0, place = rank; axis < 3; place /= grid[axis++]) {
        edges[axis] = edge, starts[axis] = edge * (place % grid[axis]) / grid[axis];
        parts[axis] = edge * (place % grid[axis] + 1) / grid[axis] - starts[axis];
    }
    MPI_Type_create_subarray(3, edges, parts, starts, MPI_ORDER_FORTRAN, MPI_DOUBLE, &type);
    view((long)parts[0] * parts[1] * parts[2], 0, type);
}

static void view_records(int doubles, long file_bytes) {
    MPI_Datatype record, turn;
    MPI_Type_contiguous(doubles, MPI_DOUBLE, &record);
    MPI_Type_create_resized(record, 0, 8 * doubles * size, &turn);
    MPI_Type_free(&record);
    view(file_bytes / 8 / size / doubles * doubles, 8 * doubles * rank, turn);
}

int main(int argc, char **argv) {
    begin(&argc, &argv);
    MPI_Comm_size(WORLD, &size);
    MPI_File_set_errhandler(MPI_FILE_NULL, MPI_ERRORS_ARE_FATAL);
    MPI_File_open(WORLD, name, MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE, MPI_INFO_NULL, &file);
    descriptor = open(name, O_RDWR);
    const char *which = argc > 1 ? argv[1] : "arrays";
    if (strcmp(which, "arrays") == 0) {
        for (int edge = 50; edge <= 200; edge *= 2) view_block(edge), both_ways("block", edge, write_all, read_all);
        for (int doubles = 1; doubles <= 144; doubles *= 12)
            view_records(doubles, 8 << 20), both_ways("records", 8 * doubles, write_all, read_all);
    } else if (strcmp(which, "contiguous") == 0) {
        for (long bytes = 1 << 20; bytes <= 16 << 20; bytes *= 16) {
            MPI_Datatype type;
            MPI_Type_dup(MPI_DOUBLE, &type);
            view(bytes / 8, bytes * rank, type);
            both_ways("posix", bytes, posix_write, posix_read);
            both_ways("alone", bytes, write_alone, read_alone);
            both_ways("collective", bytes, write_all, read_all);
        }
    } else {
        for (long megabytes = 40; megabytes <= 400; megabytes *= 10) {
            struct rusage usage;
            view_records(3, megabytes << 20), write_all(), read_all();
            getrusage(RUSAGE_SELF, &usage);
            long held = usage.ru_maxrss - 8 * count / 1024;
            MPI_Allreduce(MPI_IN_PLACE, &held, 1, MPI_LONG, MPI_MAX, WORLD);
            if (rank == 0) printf("kibibytes %ld %ld\n", megabytes, held);
        }
    }
    MPI_File_close(&file);
    MPI_Finalize();
}
