/* Datatypes that nest deeply can be built, used and freed on a small stack, in time that is not quadratic.
 *
 *   deep_types DEPTH */

#include <pthread.h>

#include "check.h"

#define WORLD MPI_COMM_WORLD

enum { STACK = 256 << 10, CELL = 4 };
/* Where each level of a struct puts its new member. */
enum side { BEFORE, AFTER, BY_TURNS, SIDES };

static int depth, next, previous;

/* Level `level` names the first byte of its cell or the first two, so that the type is of mixed elements with gaps. */
static int width(int level) { return 1 + level % 2; }

static unsigned char content(int rank, int byte) { return (byte * 7 + byte / 251 + rank) % 255 + 1; }

static void keep_left(void *in, void *inout, int *count, MPI_Datatype *type) {
    CHECK(*count == 1 && *type != MPI_DATATYPE_NULL);
    memcpy(inout, in, (size_t)(depth - 1) * CELL + width(depth - 1));
}

static void check_cells(unsigned char *cells, int rank) {
    for (int byte = 0; byte < depth * CELL; byte++)
        CHECK(cells[byte] == (byte % CELL < width(byte / CELL) ? content(rank, byte) : 0));
    memset(cells, 0, (size_t)depth * CELL);
}

static void nested_structs(enum side side) {
    /* The levels in packed order are order[first..end]. */
    int *order = blank(2 * depth), first = depth, end = depth, size = 1, position = 0;
    MPI_Datatype type;
    MPI_Type_dup(MPI_CHAR, &type);
    order[end++] = 0;
    for (int level = 1; level < depth; level++) {
        int is_after = side == BY_TURNS ? level % 3 == 0 : side == AFTER;
        MPI_Datatype inner = type, members[2] = {inner, inner};
        MPI_Aint places[2] = {0, 0};
        members[is_after] = width(level) == 1 ? MPI_CHAR : MPI_SHORT;
        places[is_after] = (MPI_Aint)level * CELL;
        MPI_Type_create_struct(2, (int[]){1, 1}, places, members, &type);
        MPI_Type_free(&inner);
        order[is_after ? end++ : --first] = level;
        size += width(level);
    }
    MPI_Type_commit(&type);
    CHECK(QUERY(MPI_Type_size, type) == size);

    unsigned char *out = malloc((size_t)depth * CELL), *in = calloc(depth, CELL), *packed = malloc(size);
    for (int byte = 0; byte < depth * CELL; byte++)
        out[byte] = content(world_rank, byte);
    MPI_Pack(out, 1, type, packed, size, &position, WORLD);
    for (int i = first, at = 0; i < end; at += width(order[i++]))
        CHECK(!memcmp(packed + at, out + order[i] * CELL, width(order[i])));

    MPI_Status status;
    MPI_Sendrecv(out, 1, type, next, 0, in, 1, type, previous, 0, WORLD, &status);
    check_cells(in, previous);
    CHECK(QUERY(MPI_Get_elements, &status, type) == depth);
    MPI_Status_set_elements(&status, type, depth - first + 1);
    CHECK(QUERY(MPI_Get_elements, &status, type) == depth - first + 1);

    MPI_Aint written = 0, read = 0;
    MPI_Pack_external("external32", out, 1, type, packed, size, &written);
    MPI_Unpack_external("external32", packed, size, &read, in, 1, type);
    check_cells(in, world_rank);

    MPI_Op op;
    MPI_Op_create(keep_left, 0, &op);
    MPI_Allreduce(out, in, 1, type, op, WORLD);
    check_cells(in, 0);
    MPI_Op_free(&op);
    MPI_Type_free(&type);
    free(order), free(out), free(in), free(packed);
}

/* Each level wraps one int, and a struct then holds that type for as many elements as it has levels. */
static void nested_wrappers(void) {
    MPI_Datatype type, pair;
    MPI_Type_dup(MPI_INT, &type);
    for (int level = 1; level < depth; level++) {
        MPI_Datatype inner = type;
        switch (level % 5) {
        case 0: MPI_Type_dup(inner, &type); break;
        case 1: MPI_Type_contiguous(1, inner, &type); break;
        case 2: MPI_Type_create_resized(inner, 0, sizeof(int), &type); break;
        case 3: MPI_Type_create_subarray(1, (int[]){1}, (int[]){1}, (int[]){0}, MPI_ORDER_C, inner, &type); break;
        default: MPI_Type_create_struct(2, (int[]){1, 0}, (MPI_Aint[]){0, 0}, (MPI_Datatype[]){inner, inner}, &type);
        }
        MPI_Type_free(&inner);
    }
    MPI_Type_create_struct(2, (int[]){1, 1}, (MPI_Aint[]){0, sizeof(int)}, (MPI_Datatype[]){type, MPI_FLOAT}, &pair);
    MPI_Type_free(&type);
    MPI_Type_commit(&pair);

    int *ints = blank(2 * depth);
    unsigned char *external = malloc(8 * (size_t)depth);
    MPI_Aint written = 0;
    ints[2 * depth - 2] = 0x01020304;
    MPI_Pack_external("external32", ints, depth, pair, external, 8L * depth, &written);
    CHECK(written == 8L * depth && !memcmp(external + written - 8, "\1\2\3\4", 4));
    MPI_Type_free(&pair);
    free(ints), free(external);
}

static void *run(void *unused) {
    for (enum side side = BEFORE; side < SIDES; side++)
        nested_structs(side);
    nested_wrappers();
    return unused;
}

int main(int argc, char **argv) {
    CHECK(argc == 2);
    depth = atoi(argv[1]);
    start_at(MPI_THREAD_SERIALIZED);
    next = (world_rank + 1) % world_size, previous = (world_rank + world_size - 1) % world_size;
    pthread_t thread;
    pthread_attr_t small;
    pthread_attr_init(&small);
    CHECK(!pthread_attr_setstacksize(&small, STACK) && !pthread_create(&thread, &small, run, NULL));
    pthread_join(thread, NULL);
    return finish();
}
