/* Logical reductions give the values of .TRUE. and .FALSE. that a Fortran layer has told the library. */

#include "check.h"

#ifndef MPI_ABI
/* MPICH's Fortran library reads these. */
extern int MPIR_fortran_true, MPIR_fortran_false;
#endif

enum { CASES = 4, LARGEST = 16 };

/* Each of the `size` bytes of a value is `yes` or `no`. */
static void reduce(MPI_Datatype type, int size, int yes, int no) {
    MPI_Op ops[] = {MPI_LAND, MPI_LOR, MPI_LXOR};
    int mine[CASES] = {1, 0, world_rank == 1, world_rank != 1};
    int results[][CASES] = {{1, 0, 0, 0}, {1, 0, 1, 1}, {1, 0, 1, 0}};
    for (int op = 0; op < LENGTH(ops); op++) {
        char input[CASES * LARGEST], output[CASES * LARGEST], expected[CASES * LARGEST];
        for (int i = 0; i < CASES; i++) {
            memset(input + i * size, mine[i] ? yes : no, size);
            memset(expected + i * size, results[op][i] ? yes : no, size);
        }
        MPI_Allreduce(input, output, CASES, type, ops[op], MPI_COMM_WORLD);
        CHECK(memcmp(output, expected, CASES * size) == 0);
    }
}

int main(void) {
    start();
    CHECK(world_size == 3);
    MPI_Datatype types[] = {MPI_LOGICAL1, MPI_LOGICAL2, MPI_LOGICAL4, MPI_LOGICAL8, MPI_LOGICAL16};
    for (int i = 0; i < LENGTH(types); i++) {
        /* Intel's values for the default size, and for the others a .FALSE. that is not 0. */
        char yes[LARGEST], no[LARGEST];
        memset(yes, -1, LARGEST);
        memset(no, types[i] == MPI_LOGICAL4 ? 0 : i + 1, LARGEST);
        MPI_Abi_set_fortran_booleans(1 << i, yes, no);
        reduce(types[i], 1 << i, *yes, *no);
    }
    reduce(MPI_LOGICAL, 4, -1, 0);
    reduce(MPI_C_BOOL, 1, 1, 0);
#ifndef MPI_ABI
    CHECK(MPIR_fortran_true == -1 && MPIR_fortran_false == 0);
#endif
    return finish();
}
