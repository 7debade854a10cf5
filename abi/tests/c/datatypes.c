/* Datatype constructors, measurements and packing. */

#include <stddef.h>

#include "check.h"

#define WORLD MPI_COMM_WORLD
#define INTS(...) (int[]){__VA_ARGS__}
#define AINTS(...) (MPI_Aint[]){__VA_ARGS__}
#define SELECTS(type, lower, extent, ...) selects(type, lower, extent, INTS(__VA_ARGS__), LENGTH((INTS(__VA_ARGS__))))

enum { SPAN = 64, INT = sizeof(int) };

/* Checks a type of ints: its bounds in ints, and which of them it packs, unpacks and sends. Then frees it. */
static void selects(MPI_Datatype type, int lower, int extent, const int indices[], int count) {
    int memory[2 * SPAN], packed[SPAN], sent[SPAN], *copy = blank(2 * SPAN), position = 0, least = SPAN, most = -SPAN;
    for (int i = 0; i < 2 * SPAN; i++)
        memory[i] = i - SPAN;
    MPI_Type_commit(&type);
    CHECK(QUERY(MPI_Type_size, type) == count * INT);
    CHECK(QUERY(MPI_Pack_size, 2, type, WORLD) == 2 * count * INT);

    MPI_Pack(memory + SPAN, 1, type, packed, sizeof packed, &position, WORLD);
    CHECK(position == count * INT && memcmp(packed, indices, position) == 0);
    MPI_Sendrecv(memory + SPAN, 1, type, (world_rank + 1) % world_size, 0, sent, sizeof sent, MPI_PACKED,
                 (world_rank + world_size - 1) % world_size, 0, WORLD, MPI_STATUS_IGNORE);
    position = 0;
    MPI_Unpack(sent, count * INT, &position, copy + SPAN, 1, type, WORLD);
    for (int i = 0; i < count; i++) {
        CHECK(copy[SPAN + indices[i]] == indices[i]);
        copy[SPAN + indices[i]] = UNTOUCHED;
        least = indices[i] < least ? indices[i] : least;
        most = indices[i] > most ? indices[i] : most;
    }
    for (int i = 0; i < 2 * SPAN; i++)
        CHECK(copy[i] == UNTOUCHED);

    MPI_Aint bound, length;
    MPI_Type_get_extent(type, &bound, &length);
    CHECK(bound == lower * INT && length == extent * INT);
    MPI_Type_get_true_extent(type, &bound, &length);
    CHECK(bound == least * INT && length == (most + 1 - least) * INT);
    MPI_Type_free(&type);
    CHECK(type == MPI_DATATYPE_NULL);
    free(copy);
}

static void constructors(void) {
    MPI_Datatype type, inner;
    MPI_Type_contiguous(3, MPI_INT, &type);
    SELECTS(type, 0, 3, 0, 1, 2);
    MPI_Type_vector(3, 2, -4, MPI_INT, &type);
    SELECTS(type, -8, 10, 0, 1, -4, -3, -8, -7);
    MPI_Type_create_hvector(2, 1, 5 * INT, MPI_INT, &type);
    SELECTS(type, 0, 6, 0, 5);
    MPI_Type_indexed(3, INTS(2, 0, 1), INTS(4, 40, 1), MPI_INT, &type);
    SELECTS(type, 1, 5, 4, 5, 1);
    MPI_Type_create_hindexed(2, INTS(1, 2), AINTS(-INT, 3 * INT), MPI_INT, &type);
    SELECTS(type, -1, 6, -1, 3, 4);
    MPI_Type_create_indexed_block(2, 2, INTS(6, 2), MPI_INT, &type);
    SELECTS(type, 2, 6, 6, 7, 2, 3);
    MPI_Type_create_hindexed_block(2, 1, AINTS(2 * INT, 0), MPI_INT, &type);
    SELECTS(type, 0, 3, 2, 0);
    MPI_Type_create_subarray(2, INTS(3, 4), INTS(2, 2), INTS(1, 2), MPI_ORDER_C, MPI_INT, &type);
    SELECTS(type, 0, 12, 6, 7, 10, 11);
    MPI_Type_create_subarray(2, INTS(3, 4), INTS(2, 2), INTS(1, 2), MPI_ORDER_FORTRAN, MPI_INT, &type);
    SELECTS(type, 0, 12, 7, 8, 10, 11);

    int *kinds = INTS(MPI_DISTRIBUTE_BLOCK, MPI_DISTRIBUTE_CYCLIC), *blocks = INTS(MPI_DISTRIBUTE_DFLT_DARG, 2);
    MPI_Type_create_darray(4, 1, 2, INTS(3, 7), kinds, blocks, INTS(2, 2), MPI_ORDER_C, MPI_INT, &type);
    SELECTS(type, 0, 21, 2, 3, 6, 9, 10, 13);
    MPI_Type_create_darray(4, 2, 2, INTS(3, 7), kinds, blocks, INTS(2, 2), MPI_ORDER_FORTRAN, MPI_INT, &type);
    SELECTS(type, 0, 21, 2, 5, 14, 17);
    kinds[0] = MPI_DISTRIBUTE_NONE, blocks[1] = MPI_DISTRIBUTE_DFLT_DARG;
    MPI_Type_create_darray(3, 1, 2, INTS(2, 5), kinds, blocks, INTS(1, 3), MPI_ORDER_C, MPI_INT, &type);
    SELECTS(type, 0, 10, 1, 4, 6, 9);

    /* A type outlives the ones that it is made of. */
    MPI_Type_create_resized(MPI_INT, -INT, 3 * INT, &inner);
    MPI_Type_vector(2, 2, 3, inner, &type);
    SELECTS(inner, -1, 3, 0);
    MPI_Type_dup(type, &inner);
    SELECTS(type, -1, 15, 0, 3, 9, 12);
    SELECTS(inner, -1, 15, 0, 3, 9, 12);
}

static void structures(void) {
    struct record { double weight; short codes[2]; char flag; };
    struct record out[2] = {{1.5, {2, 3}, 4}, {5.5, {6, 7}, 8}}, in[2] = {0};
    MPI_Datatype type, members[] = {MPI_DOUBLE, MPI_SHORT, MPI_CHAR};
    MPI_Aint base, addresses[3], offsets[3], lower, extent;
    MPI_Get_address(out, &base);
    MPI_Get_address(&out[0].weight, &addresses[0]);
    MPI_Get_address(&out[0].codes, &addresses[1]);
    addresses[2] = MPI_Aint_add(base, offsetof(struct record, flag));
    for (int i = 0; i < 3; i++)
        offsets[i] = MPI_Aint_diff(addresses[i], base);

    MPI_Datatype absolute;
    MPI_Type_create_struct(3, INTS(1, 2, 1), addresses, members, &absolute);
    MPI_Type_create_struct(3, INTS(1, 2, 1), offsets, members, &type);
    MPI_Type_commit(&absolute), MPI_Type_commit(&type);
    MPI_Type_get_extent(type, &lower, &extent);
    CHECK(lower == 0 && extent == sizeof(struct record));

    MPI_Status status;
    MPI_Sendrecv(MPI_BOTTOM, 2, absolute, 0, 0, in, 2, type, 0, 0, MPI_COMM_SELF, &status);
    CHECK(in[0].weight == 1.5 && in[0].flag == 4 && in[1].codes[1] == 7 && in[1].flag == 8);
    CHECK(QUERY(MPI_Get_count, &status, type) == 2);

    /* One record and the next one's weight. */
    MPI_Sendrecv(out, 21, MPI_PACKED, 0, 0, in, 2, type, 0, 0, MPI_COMM_SELF, &status);
    CHECK(QUERY(MPI_Get_count, &status, type) == MPI_UNDEFINED);
    CHECK(QUERY(MPI_Get_elements, &status, type) == 5);
}

static void sizes(void) {
    MPI_Aint lower, extent;
    MPI_Type_get_extent(MPI_DOUBLE_INT, &lower, &extent);
    CHECK(extent == sizeof(struct { double value; int index; }) && QUERY(MPI_Type_size, MPI_DOUBLE_INT) == 12);

#ifndef MPI_ABI
    /* Most predefined handles hold their size in their second byte. */
    MPI_Datatype types[] = {MPI_WCHAR, MPI_PACKED, MPI_CHARACTER, MPI_INTEGER, MPI_REAL, MPI_LOGICAL, MPI_COMPLEX,
        MPI_DOUBLE_PRECISION, MPI_2INTEGER, MPI_2REAL, MPI_DOUBLE_COMPLEX, MPI_2DOUBLE_PRECISION, MPI_REAL4, MPI_REAL8,
        MPI_COMPLEX8, MPI_COMPLEX16, MPI_INTEGER1, MPI_INTEGER2, MPI_INTEGER4, MPI_INTEGER8, MPI_LOGICAL1, MPI_LOGICAL2,
        MPI_LOGICAL4, MPI_LOGICAL8, MPI_CXX_BOOL, MPI_CXX_FLOAT_COMPLEX, MPI_CXX_DOUBLE_COMPLEX,
        MPI_CXX_LONG_DOUBLE_COMPLEX, MPI_REAL2, MPI_REAL16, MPI_COMPLEX4, MPI_COMPLEX32, MPI_INTEGER16, MPI_LOGICAL16,
        MPIX_C_FLOAT16, MPIX_BFLOAT16, MPI_LB, MPI_UB};
    for (int i = 0; i < LENGTH(types); i++)
        CHECK(QUERY(MPI_Type_size, types[i]) == (types[i] >> 8 & 0xff));
#endif

    MPI_Datatype huge;
    MPI_Type_contiguous(1 << 30, MPI_DOUBLE, &huge);
    MPI_Type_get_extent(huge, &lower, &extent);
    CHECK(extent == 1L << 33 && QUERY(MPI_Type_size, huge) == MPI_UNDEFINED);
}

int main(void) {
    start();
    constructors();
    structures();
    sizes();
    return finish();
}
