/* Times half a round trip of data with gaps between ranks 0 and 1, on any MPI library.
 *
 * "vector" is every other double, and "vector8" 8 doubles of every 16. "face0" to "face2" are the faces of a cube of
 * doubles across its slowest, middle and fastest dimension, without their edges. Sizes are packed bytes. */
#include "cells.h"

static double *data;
static MPI_Datatype type;

static void round_trip(void) {
    if (rank == 0) MPI_Send(data, 1, type, 1, 0, WORLD);
    if (rank < 2) MPI_Recv(data, 1, type, 1 - rank, 0, WORLD, MPI_STATUS_IGNORE);
    if (rank == 1) MPI_Send(data, 1, type, 0, 0, WORLD);
}

/* Rank 1 starts with zeros, so it must end with rank 0's values in just as many places as the type has. */
static void measure(const char *name, long doubles) {
    int bytes;
    long arrived = 0;
    MPI_Type_commit(&type);
    MPI_Type_size(type, &bytes);
    data = malloc(doubles * sizeof *data);
    for (long i = 0; i < doubles; i++) data[i] = rank == 0 ? i + 1 : 0;
    cell(name, bytes, round_trip, 2);
    for (long i = 0; i < doubles; i++) {
        require(data[i] == 0 || data[i] == i + 1, name);
        arrived += data[i] != 0;
    }
    require(rank != 1 || arrived == bytes / 8, name);
    free(data);
    MPI_Type_free(&type);
}

int main(int argc, char **argv) {
    begin(&argc, &argv);
    for (int count = 128; count <= 131072; count *= 32) {
        MPI_Type_vector(count, 1, 2, MPI_DOUBLE, &type);
        measure("vector", 2L * count);
        MPI_Type_vector(count / 8, 8, 16, MPI_DOUBLE, &type);
        measure("vector8", 2L * count);
    }
    for (int side = 18; side <= 258; side = (side - 2) * 4 + 2) {
        for (int across = 0; across < 3; across++) {
            int sizes[] = {side, side, side}, face[] = {side - 2, side - 2, side - 2}, starts[] = {1, 1, 1};
            char name[] = {'f', 'a', 'c', 'e', (char)('0' + across), 0};
            face[across] = 1;
            MPI_Type_create_subarray(3, sizes, face, starts, MPI_ORDER_C, MPI_DOUBLE, &type);
            measure(name, (long)side * side * side);
        }
    }
    MPI_Finalize();
    return 0;
}
