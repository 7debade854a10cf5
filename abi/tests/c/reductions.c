/* The six reductions in every form, in place and not, within one group and between two. */

#include "check.h"

/* An operation, and a type whose element `i` is the int64_t at `i * stride + shift` from the buffer's address. */
typedef struct {
    MPI_Op op;
    MPI_Datatype type;
    int stride, shift;
} reduction;

enum { MARGIN = 4 };

static reduction now;
static MPI_Comm comm;
static int rank, size, in_place;

/* The ranks of the world whose operands this rank's result is made of. */
static int first_source, sources;

static int64_t *at(void *buffer, int index) { return (int64_t *)buffer + index * now.stride + now.shift; }

/* Composes maps x -> ax + b that are held in two halves. It is associative, but does not commute. */
static int64_t compose(uint64_t left, uint64_t right) {
    uint32_t a = left >> 32, b = left, c = right >> 32, d = right;
    return (uint64_t)(a * c) << 32 | (b * c + d);
}

static void compose_all(void *in, void *inout, int *count, MPI_Datatype *type) {
    CHECK(*type == now.type);
    for (int i = 0; i < *count; i++)
        *at(inout, i) = compose(*at(in, i), *at(inout, i));
}

static int64_t operand(int source, int index) { return (int64_t)(2 * source + 3) << 32 | (index * 31 + source); }

static int64_t *new_buffer(int count, int has_operands) {
    int64_t *buffer = (int64_t *)malloc((count * now.stride + 2 * MARGIN) * sizeof *buffer) + MARGIN;
    for (int i = -MARGIN; i < count * now.stride + MARGIN; i++)
        buffer[i] = UNTOUCHED;
    for (int i = 0; i < count && has_operands; i++)
        *at(buffer, i) = operand(world_rank, i);
    return buffer;
}

/* Checks that `buffer` holds elements `offset..offset + count` of the reduction over `ranks` sources. */
static void check_result(int64_t *buffer, int offset, int count, int ranks) {
    for (int i = 0; i < count; i++) {
        int64_t expected = operand(first_source, offset + i);
        for (int source = first_source + 1; source < first_source + ranks; source++) {
            int64_t right = operand(source, offset + i);
            expected = now.op == MPI_SUM ? expected + right : compose(expected, right);
        }
        CHECK(*at(buffer, i) == expected);
    }
}

/* Checks that nothing but the first `count` elements was written, and frees a buffer that has `room` for more. */
static void release(int64_t *buffer, int count, int room) {
    for (int i = 0; i < count; i++)
        *at(buffer, i) = UNTOUCHED;
    for (int i = -MARGIN; i < room * now.stride + MARGIN; i++)
        CHECK(buffer[i] == UNTOUCHED);
    free(buffer - MARGIN);
}

static void reduce(int count, int root, int is_root) {
    int64_t *in = new_buffer(count, 1), *out = new_buffer(count, in_place);
    void *send = root < 0 ? NULL : is_root && in_place ? MPI_IN_PLACE : in;
    COLLECTIVE(Reduce, reduce, send, is_root ? out : NULL, count, now.type, now.op, root, comm);
    check_result(out, 0, is_root ? count : 0, sources);
    release(in, count, count), release(out, count, count);
}

static void whole_vector(int count, char which) {
    int64_t *in = new_buffer(count, 1), *out = new_buffer(count, in_place);
    void *send = in_place ? MPI_IN_PLACE : in;
    if (which == 'a')
        COLLECTIVE(Allreduce, allreduce, send, out, count, now.type, now.op, comm);
    else if (which == 's')
        COLLECTIVE(Scan, scan, send, out, count, now.type, now.op, comm);
    else
        COLLECTIVE(Exscan, exscan, send, rank > 0 || in_place ? out : NULL, count, now.type, now.op, comm);
    int ranks = which == 'a' ? sources : which == 's' ? rank + 1 : rank;
    check_result(out, 0, ranks ? count : 0, ranks);
    release(in, count, count), release(out, count, count);
}

/* Between two groups, both must reduce vectors of one length. */
static void scattered(int count, int is_block) {
    int share = count * (sources == world_size ? 1 : sources), total = share * size, counts[MAX_RANKS], offset = 0;
    for (int i = 0; i < size; i++)
        counts[i] = share;
    if (!is_block)
        counts[0] -= share, counts[size - 1] += share;
    for (int i = 0; i < rank; i++)
        offset += counts[i];

    int64_t *in = new_buffer(total, 1), *out = new_buffer(total, in_place);
    void *send = in_place ? MPI_IN_PLACE : in;
    if (is_block)
        COLLECTIVE(Reduce_scatter_block, reduce_scatter_block, send, out, share, now.type, now.op, comm);
    else
        COLLECTIVE(Reduce_scatter, reduce_scatter, send, out, counts, now.type, now.op, comm);
    check_result(out, offset, counts[rank], sources);
    release(in, total, total), release(out, in_place ? total : counts[rank], total);
}

static void run_all(MPI_Comm on, int count, int root, int is_root) {
    comm = on;
    MPI_Comm_rank(comm, &rank);
    MPI_Comm_size(comm, &size);
    int is_inter = size < world_size;
    sources = is_inter ? world_size - size : size;
    first_source = is_inter && rank == world_rank ? size : 0;
    for (in_place = 0; in_place <= !is_inter; in_place++) {
        reduce(count, root, is_root);
        for (const char *which = is_inter ? "a" : "ase"; *which; which++)
            whole_vector(count, *which);
        scattered((count + 3) / 4, 0);
        scattered((count + 3) / 4, 1);
    }
}

static void locally(int count) {
    int64_t *in = new_buffer(count, 1), *inout = new_buffer(count, 0);
    for (int i = 0; i < count; i++)
        *at(inout, i) = operand(world_rank + 1, i);
    MPI_Reduce_local(in, inout, count, now.type, now.op);
    first_source = world_rank;
    check_result(inout, 0, count, 2);
    release(in, count, count), release(inout, count, count);
}

int main(void) {
    start();
    MPI_Op ordered;
    MPI_Op_create(compose_all, 0, &ordered);
    CHECK(QUERY(MPI_Op_commutative, ordered) == 0);
    CHECK(QUERY(MPI_Op_commutative, MPI_SUM) == 1);

    MPI_Datatype before, padded = committed_resized(MPI_INT64_T, 0, 16);
    MPI_Type_create_hindexed_block(1, 1, (MPI_Aint[]){-24}, MPI_INT64_T, &before);
    MPI_Type_commit(&before);
    reduction reductions[] = {
        {MPI_SUM, MPI_INT64_T, 1, 0},
        {ordered, MPI_INT64_T, 1, 0},
        {ordered, padded, 2, 0},
        {ordered, before, 1, -3},
        {ordered, committed_resized(before, -24, 16), 2, -3},
    };

    int counts[] = {0, 1, 3, 257, 40009}, last = world_size - 1, boundary = world_size / 2;
    int remote_root = world_rank < boundary ? last - boundary : world_rank == last ? MPI_ROOT : MPI_PROC_NULL;
    MPI_Comm inter = boundary ? two_groups(boundary) : MPI_COMM_NULL;
    for (int r = 0; r < LENGTH(reductions); r++) {
        now = reductions[r];
        for (int c = 0; c < LENGTH(counts); c++) {
            locally(counts[c]);
            EACH_FORM {
                run_all(MPI_COMM_WORLD, counts[c], last, world_rank == last);
                if (boundary)
                    run_all(inter, counts[c], remote_root, world_rank == last);
            }
        }
    }

    /* What a request uses lives until it ends. */
    now = reductions[1];
    int64_t *values = new_buffer(1000, 1);
    MPI_Request request;
    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    MPI_Iallreduce(MPI_IN_PLACE, values, 1000, now.type, ordered, comm, &request);
    MPI_Op_free(&ordered);
    MPI_Comm_free(&comm);
    CHECK(ordered == MPI_OP_NULL && comm == MPI_COMM_NULL);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    first_source = 0;
    check_result(values, 0, 1000, world_size);
    return finish();
}
