/* Builds seeded random nested datatypes, and prints what the library says about each, for comparison with MPICH.
 *
 *   random_types SEED TREES
 *
 * A line gives a constructor call, in which each member is followed by its lower bound and extent. Then come the size,
 * the bounds, the true bounds and a digest of two packed elements. Members are printed before the types that hold them,
 * so the first line that differs shows the constructor that is at fault.
 *
 * No vector or indexed_block has blocks of length 0. MPICH gives those bounds that depend on how it was built, true
 * extents below 0 among them, and may crash on a struct that holds one. */

#include <stdarg.h>
#include <stdint.h>

#include "check.h"

enum { MOST = 3, DEPTH = 4, REACH = 1 << 20 };

enum constructor {
    CONTIGUOUS, VECTOR, HVECTOR, INDEXED, HINDEXED, INDEXED_BLOCK, HINDEXED_BLOCK, DUP, SUBARRAY, DARRAY, RESIZED, STRUCT
};

static uint64_t state;
/* Whether the tree has no digest from here on. MPICH may copy a long double by value, which loses its unused bytes, and it
 * does not pack arrays of elements with a negative extent at the extent that it reports for them. */
static int lacks_digest;
static unsigned char memory[2 * REACH], packed[REACH];

/* One constructor call, as text. */
struct line { char text[512]; };

static int between(int least, int most) {
    state = state * 6364136223846793005u + 1442695040888963407u;
    return least + (int)((state >> 33) % (unsigned)(most - least + 1));
}

static void append(struct line *line, const char *format, ...) {
    size_t used = strlen(line->text);
    va_list values;
    va_start(values, format);
    vsnprintf(line->text + used, sizeof line->text - used, format, values);
    va_end(values);
}

static int logged(struct line *line, int value) { return append(line, " %d", value), value; }

static int some_count(struct line *line) { return logged(line, between(0, 11) ? between(1, MOST) : 0); }

static int is_named(MPI_Datatype type) {
    int unused;
    return QUERY(MPI_Type_get_envelope, type, &unused, &unused, &unused) == MPI_COMBINER_NAMED;
}

static void report(const struct line *line, MPI_Datatype type) {
    MPI_Aint lower, extent, true_lower, true_extent;
    uint32_t digest = 0;
    int size = QUERY(MPI_Type_size, type), position = 0;
    MPI_Type_get_extent(type, &lower, &extent);
    MPI_Type_get_true_extent(type, &true_lower, &true_extent);
    if (!lacks_digest && size > 0 && size <= REACH / 2 && labs(true_lower) + true_extent + labs(extent) < REACH)
        MPI_Pack(memory + REACH, 2, type, packed, REACH, &position, MPI_COMM_SELF);
    for (int i = 0; i < position; i++)
        digest = digest * 31 + packed[i];
    printf("%s: size %d, bounds %ld %ld, true bounds %ld %ld, digest %x\n", line->text, size, (long)lower, (long)extent,
           (long)true_lower, (long)true_extent, digest);
}

static MPI_Datatype random_type(int depth);

static MPI_Datatype member(struct line *line, int depth) {
    MPI_Datatype type = random_type(between(0, 3) ? depth - 1 : 0);
    MPI_Aint lower, extent;
    char name[MPI_MAX_OBJECT_NAME];
    MPI_Type_get_name(type, name, &(int){0});
    MPI_Type_get_extent(type, &lower, &extent);
    append(line, " %s[%d %ld %ld]", name, QUERY(MPI_Type_size, type), (long)lower, (long)extent);
    lacks_digest |= extent < 0;
    return type;
}

static MPI_Datatype random_subarray(struct line *line, MPI_Datatype old) {
    int dimensions = between(1, 2), sizes[2], subsizes[2], starts[2];
    int order = logged(line, between(0, 1)) ? MPI_ORDER_C : MPI_ORDER_FORTRAN;
    for (int i = 0; i < dimensions; i++) {
        sizes[i] = logged(line, between(1, 4));
        subsizes[i] = logged(line, between(1, sizes[i]));
        starts[i] = logged(line, between(0, sizes[i] - subsizes[i]));
    }
    MPI_Type_create_subarray(dimensions, sizes, subsizes, starts, order, old, &old);
    return old;
}

static MPI_Datatype random_darray(struct line *line, MPI_Datatype old) {
    int dimensions = between(1, 2), ranks = 1, sizes[2], kinds[2], blocks[2], grid[2];
    int order = logged(line, between(0, 1)) ? MPI_ORDER_C : MPI_ORDER_FORTRAN;
    for (int i = 0; i < dimensions; i++) {
        int kind = logged(line, between(0, 2));
        kinds[i] = (int[]){MPI_DISTRIBUTE_NONE, MPI_DISTRIBUTE_BLOCK, MPI_DISTRIBUTE_CYCLIC}[kind];
        sizes[i] = logged(line, between(1, 6));
        ranks *= grid[i] = logged(line, kind ? between(1, 3) : 1);
        int least = kinds[i] == MPI_DISTRIBUTE_BLOCK ? (sizes[i] + grid[i] - 1) / grid[i] : 1;
        blocks[i] = logged(line, between(0, 1) ? between(least, least + 2) : 0);
        blocks[i] = blocks[i] ? blocks[i] : MPI_DISTRIBUTE_DFLT_DARG;
    }
    int rank = logged(line, between(0, ranks - 1));
    MPI_Type_create_darray(ranks, rank, dimensions, sizes, kinds, blocks, grid, order, old, &old);
    return old;
}

static MPI_Datatype random_type(int depth) {
    static const char *names[] = {"contiguous", "vector", "hvector", "indexed", "hindexed", "indexed_block",
                                  "hindexed_block", "dup", "subarray", "darray", "resized", "struct"};
    MPI_Datatype named[] = {MPI_CHAR, MPI_SHORT, MPI_INT, MPI_DOUBLE, MPI_LONG_DOUBLE, MPI_C_FLOAT_COMPLEX,
                            MPI_C_DOUBLE_COMPLEX, MPI_2INT, MPI_SHORT_INT, MPI_DOUBLE_INT};
    if (depth == 0) {
        MPI_Datatype type = named[between(0, LENGTH(named) - 1)];
        lacks_digest |= type == MPI_LONG_DOUBLE;
        return type;
    }

    enum constructor constructor = between(0, 1) ? between(CONTIGUOUS, STRUCT) : between(SUBARRAY, STRUCT);
    struct line line = {""};
    append(&line, "%s", names[constructor]);
    MPI_Datatype type, members[MOST] = {member(&line, depth)};
    int made = 1, count = 0, length = 0, lengths[MOST], places[MOST];
    MPI_Aint offsets[MOST];
    int has_blocks = (constructor >= INDEXED && constructor <= HINDEXED_BLOCK) || constructor == STRUCT;
    int has_lengths = constructor == INDEXED || constructor == HINDEXED || constructor == STRUCT;
    int counts_elements = constructor == INDEXED || constructor == INDEXED_BLOCK;
    if (constructor < DUP || constructor == STRUCT)
        count = some_count(&line);
    if (constructor > CONTIGUOUS && constructor < DUP && !has_lengths)
        length = logged(&line, between(1, MOST));
    for (int i = 0; has_blocks && i < count; i++) {
        lengths[i] = has_lengths ? some_count(&line) : length;
        offsets[i] = places[i] = logged(&line, counts_elements ? between(-3, 7) : between(-20, 90));
    }

    switch (constructor) {
    case CONTIGUOUS: MPI_Type_contiguous(count, *members, &type); break;
    case VECTOR: MPI_Type_vector(count, length, logged(&line, between(-3, 5)), *members, &type); break;
    case HVECTOR: MPI_Type_create_hvector(count, length, logged(&line, between(-20, 90)), *members, &type); break;
    case INDEXED: MPI_Type_indexed(count, lengths, places, *members, &type); break;
    case HINDEXED: MPI_Type_create_hindexed(count, lengths, offsets, *members, &type); break;
    case INDEXED_BLOCK: MPI_Type_create_indexed_block(count, length, places, *members, &type); break;
    case HINDEXED_BLOCK: MPI_Type_create_hindexed_block(count, length, offsets, *members, &type); break;
    case DUP: MPI_Type_dup(*members, &type); break;
    case SUBARRAY: type = random_subarray(&line, *members); break;
    case DARRAY: type = random_darray(&line, *members); break;
    case RESIZED: {
        int lower = logged(&line, between(0, 1) ? between(-9, 9) : 0), extent = logged(&line, between(-8, 50));
        MPI_Type_create_resized(*members, lower, extent, &type);
        break;
    }
    default: {
        MPI_Datatype types[MOST] = {*members};
        for (int i = 1; i < count; i++) {
            if (between(0, 3))
                types[i] = members[made++] = member(&line, depth);
            else
                types[i] = types[i - 1], append(&line, " again");
        }
        MPI_Type_create_struct(count, lengths, offsets, types, &type);
    }
    }
    for (int i = 0; i < made; i++)
        if (!is_named(members[i]))
            MPI_Type_free(&members[i]);
    MPI_Type_commit(&type);
    report(&line, type);
    return type;
}

int main(int argc, char **argv) {
    CHECK(argc == 3);
    start();
    for (int i = 0; i < 2 * REACH; i++)
        memory[i] = between(0, 255);
    for (int tree = 0; tree < atoi(argv[2]); tree++) {
        state = strtoull(argv[1], NULL, 10) << 32 | tree;
        lacks_digest = 0;
        printf("tree %d\n", tree);
        MPI_Datatype type = random_type(between(1, DEPTH));
        MPI_Type_free(&type);
    }
    return finish();
}
