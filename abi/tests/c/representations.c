/* Large-count forms, decoding datatypes, external32, and the types that C has no name for. */

#include <stdint.h>

#include "check.h"

static void add(void *in, void *inout, MPI_Count *count, MPI_Datatype *type) {
    /* The program has freed this handle by now. */
    for (MPI_Count i = 0; i < *count * QUERY(MPI_Type_size, *type) / 4; i++)
        ((int *)inout)[i] += ((int *)in)[i];
}

static void large_counts(void) {
    MPI_Count counts[MAX_RANKS], size;
    MPI_Aint places[MAX_RANKS];
    int all[MAX_RANKS], pair[2] = {1, 2};
    for (int rank = 0; rank < world_size; rank++)
        counts[rank] = 1, places[rank] = world_size - 1 - rank;
    MPI_Allgatherv_c(&world_rank, 1, MPI_INT, all, counts, places, MPI_INT, MPI_COMM_WORLD);
    for (int rank = 0; rank < world_size; rank++)
        CHECK(all[places[rank]] == rank);

    MPI_Datatype type;
    MPI_Op op;
    MPI_Request request;
    MPI_Type_contiguous_c(2, MPI_INT, &type);
    MPI_Type_commit(&type);
    MPI_Op_create_c(add, 1, &op);
    MPI_Allreduce_init_c(MPI_IN_PLACE, pair, 1, type, op, MPI_COMM_WORLD, MPI_INFO_NULL, &request);
    MPI_Type_free(&type);
    MPI_Op_free(&op);
    MPI_Start(&request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK(pair[0] == world_size && pair[1] == 2 * world_size);

    MPI_Status status;
    MPI_Status_set_elements_c(&status, MPI_SHORT, 1LL << 40);
    MPI_Get_count_c(&status, MPI_INT, &size);
    CHECK(size == 1LL << 39 && QUERY(MPI_Get_count, &status, MPI_INT) == MPI_UNDEFINED);
    CHECK(QUERY(MPI_Pack_size, 1 << 30, MPI_INT, MPI_COMM_SELF) == MPI_UNDEFINED);
}

static void decoding(void) {
    MPI_Datatype inner, outer, parts[2];
    MPI_Count lengths[4], large[3];
    MPI_Aint addresses[2];
    int integers[3];
    MPI_Type_vector_c(1LL << 33, 2, 3, MPI_CHAR, &inner);
    MPI_Type_create_struct(2, (int[]){1, 5}, (MPI_Aint[]){16, 0}, (MPI_Datatype[]){inner, MPI_SHORT}, &outer);
    MPI_Type_free(&inner);
    CHECK(QUERY(MPI_Type_get_envelope, outer, integers, integers + 1, integers + 2) == MPI_COMBINER_STRUCT);
    CHECK(integers[0] == 3 && integers[1] == 2 && integers[2] == 2);
    FAILS(MPI_ERR_ARG, MPI_Type_get_contents(outer, 2, 2, 2, integers, addresses, parts));
    MPI_Type_get_contents(outer, 3, 2, 2, integers, addresses, parts);
    CHECK(integers[2] == 5 && addresses[0] == 16 && parts[1] == MPI_SHORT);
    FAILS(MPI_ERR_TYPE, MPI_Type_get_contents(parts[0], 3, 2, 2, integers, addresses, parts));
    int combiner = QUERY(MPI_Type_get_envelope_c, parts[0], lengths, lengths + 1, lengths + 2, lengths + 3);
    CHECK(combiner == MPI_COMBINER_VECTOR);
    MPI_Type_get_contents_c(parts[0], 0, 0, lengths[2], 1, NULL, NULL, large, &inner);
    CHECK(large[0] == 1LL << 33 && large[2] == 3 && inner == MPI_CHAR && MPI_Type_free(parts) == MPI_SUCCESS);

    MPI_Type_create_f90_real(10, MPI_UNDEFINED, &inner);
    MPI_Type_create_f90_real(10, MPI_UNDEFINED, &outer);
    CHECK(inner == outer && QUERY(MPI_Type_size, inner) == 8);
    FAILS(MPI_ERR_TYPE, MPI_Type_free(&inner));
}

static void external32(void) {
    struct { long whole; float parts[2]; long double wide; short half; } from = {-2, {1, -2}, 1.5, 0x102}, to = {0};
    MPI_Datatype type, members[] = {MPI_LONG, MPI_C_FLOAT_COMPLEX, MPI_LONG_DOUBLE, MPI_SHORT};
    MPI_Type_create_struct(4, (int[]){1, 1, 1, 1}, (MPI_Aint[]){0, 8, 16, 32}, members, &type);
    MPI_Type_commit(&type);
    unsigned char packed[30];
    unsigned char expected[30] = {255, 255, 255, 254, 0x3f, 0x80, 0, 0, 0xc0, 0, 0, 0, 0x3f, 255, 0x80, [28] = 1, 2};
    MPI_Aint size, written = 0, read = 0;
    MPI_Pack_external_size("external32", 1, type, &size);
    MPI_Pack_external("external32", &from, 1, type, packed, size, &written);
    CHECK(size == 30 && written == 30 && memcmp(packed, expected, 30) == 0);
    MPI_Unpack_external("external32", packed, size, &read, &to, 1, type);
    CHECK(read == 30 && to.whole == -2 && to.parts[1] == -2 && to.wide == 1.5 && to.half == 0x102);
    FAILS(MPI_ERR_UNSUPPORTED_DATAREP, MPI_Pack_external_size("native", 1, type, &size));
}

static void nameless_types(void) {
    __int128 big[2] = {(__int128)1 << 100, -1};
    MPI_Reduce_local(big, big + 1, 1, MPI_INTEGER16, MPI_SUM);
    CHECK(big[1] == big[0] - 1);

    /* 1.5 times -2 is -3, in binary16 and in the high bits of binary128. */
    uint16_t halves[2] = {0x3e00, 0xc000};
    MPI_Reduce_local(halves, halves + 1, 1, MPI_REAL2, MPI_PROD);
    unsigned __int128 unit = (unsigned __int128)1 << 108, quads[2] = {0x3fff8 * unit, 0xc0000 * unit};
    MPI_Reduce_local(quads, quads + 1, 1, MPI_REAL16, MPI_PROD);
    CHECK(halves[1] == 0xc200 && quads[1] == 0xc0008 * unit);

    int truths[2] = {256, 1};
    CHECK(MPI_Reduce_local(truths, truths + 1, 1, MPI_LOGICAL, MPI_LXOR) == MPI_SUCCESS && truths[1] == 0);
    FAILS(MPI_ERR_OP, MPI_Reduce_local(truths, truths + 1, 1, MPI_LOGICAL, MPI_SUM));
    FAILS(MPI_ERR_OP, MPI_Reduce_local(truths, truths + 1, 1, MPI_WCHAR, MPI_MAX));
}

int main(void) {
    start();
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    large_counts();
    decoding();
    external32();
    nameless_types();
    return finish();
}
