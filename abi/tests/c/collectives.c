/* The collectives that move data, in every form, within one group and between two.
 *
 * Ranks send plain ints and receive them with a gap after each. Arguments that mean nothing on a rank are invalid. */

#include "check.h"

#define NOTHING NULL, -1, MPI_DATATYPE_NULL
#define NOTHING_V NULL, NULL, NULL, MPI_DATATYPE_NULL
#define IN_PLACE MPI_IN_PLACE, -1, MPI_DATATYPE_NULL

static MPI_Comm comm;
static MPI_Datatype spaced;
static int rank, peers, is_inter, in_place;

/* One side of a collective: a block for each peer, or a single one. */
typedef struct {
    int *data, length, stride, blocks, counts[MAX_RANKS], displs[MAX_RANKS], bytes[MAX_RANKS];
    MPI_Datatype type, types[MAX_RANKS];
} side;

/* In a v collective, the blocks' counts vary, and they lie in reverse order with a hole between them. */
static int count_between(int count, int is_v, int a, int b) { return is_v ? count * ((a + b) % 3) : count; }

static side new_side(int stride, int blocks, int count, int is_v, int other) {
    side s = {.stride = stride, .blocks = blocks, .type = stride == 1 ? MPI_INT : spaced};
    for (int i = 0; i < blocks; i++) {
        int peer = is_v ? blocks - 1 - i : i;
        s.counts[peer] = count_between(count, is_v, peer, other);
        s.displs[peer] = s.length / stride;
        s.bytes[peer] = s.length * sizeof(int);
        s.types[peer] = s.type;
        s.length += (s.counts[peer] + is_v) * stride;
    }
    s.data = blank(s.length);
    return s;
}

static int *block(side *s, int peer) { return s->data + s->displs[peer] * s->stride; }

static void fill(side *s, int peer, int from, int to) {
    for (int i = 0; i < s->counts[peer]; i++)
        block(s, peer)[i * s->stride] = datum(from, to, i);
}

/* Checks a block and blanks it. */
static void take(side *s, int peer, int from, int to) {
    for (int i = 0; i < s->counts[peer]; i++) {
        CHECK(block(s, peer)[i * s->stride] == datum(from, to, i));
        block(s, peer)[i * s->stride] = UNTOUCHED;
    }
}

static void release(side *out, side *in) {
    for (int i = 0; i < in->length; i++)
        CHECK(in->data[i] == UNTOUCHED);
    free(out->data), free(in->data);
}

static int is_root(int root) { return is_inter ? root == MPI_ROOT : root == rank; }

static void bcast(int count, int root) {
    side out = new_side(1, 1, count, 0, 0), in = new_side(2, 1, count, 0, 0);
    fill(&out, 0, rank, 0);
    if (root == MPI_PROC_NULL) {
        COLLECTIVE(Bcast, bcast, NOTHING, root, comm);
    } else if (is_root(root)) {
        COLLECTIVE(Bcast, bcast, out.data, count, MPI_INT, root, comm);
    } else {
        COLLECTIVE(Bcast, bcast, in.data, count, spaced, root, comm);
        take(&in, 0, root, 0);
    }
    release(&out, &in);
}

/* Calls the plain or the v form, with the arguments that this rank's part in it needs. */
#define ROOTED(Name, name, ARRANGE, single, several)                                                            \
    do {                                                                                                        \
        int stays = in_place && is_root(root), has_single = root >= 0 && !stays;                                \
        void *own = stays ? MPI_IN_PLACE : has_single ? single.data : NULL;                                     \
        int own_count = has_single ? single.counts[0] : -1;                                                     \
        MPI_Datatype own_type = has_single ? single.type : MPI_DATATYPE_NULL;                                   \
        if (is_root(root) && is_v)                                                                              \
            COLLECTIVE(Name##v, name##v, ARRANGE(several.data, several.counts, several.displs, several.type));  \
        else if (is_root(root))                                                                                 \
            COLLECTIVE(Name, name, ARRANGE(several.data, count, several.type));                                 \
        else if (is_v)                                                                                          \
            COLLECTIVE(Name##v, name##v, ARRANGE(NOTHING_V));                                                   \
        else                                                                                                    \
            COLLECTIVE(Name, name, ARRANGE(NOTHING));                                                           \
    } while (0)
#define OWN_FIRST(...) own, own_count, own_type, __VA_ARGS__, root, comm
#define OWN_LAST(...) __VA_ARGS__, own, own_count, own_type, root, comm

static void gather(int count, int is_v, int root) {
    side out = new_side(1, 1, count_between(count, is_v, rank, 1), 0, 0), in = new_side(2, peers, count, is_v, 1);
    fill(&out, 0, rank, 0);
    if (in_place && is_root(root))
        fill(&in, rank, rank, 0);
    ROOTED(Gather, gather, OWN_FIRST, out, in);
    for (int peer = 0; peer < peers && is_root(root); peer++)
        take(&in, peer, peer, 0);
    release(&out, &in);
}

static void scatter(int count, int is_v, int root) {
    side out = new_side(1, peers, count, is_v, 1), in = new_side(2, 1, count_between(count, is_v, rank, 1), 0, 0);
    for (int peer = 0; peer < peers; peer++)
        fill(&out, peer, rank, peer);
    ROOTED(Scatter, scatter, OWN_LAST, in, out);
    if (root >= 0 && !(in_place && is_root(root)))
        take(&in, 0, root, rank);
    release(&out, &in);
}

static void allgather(int count, int is_v) {
    side out = new_side(1, 1, count_between(count, is_v, rank, 1), 0, 0), in = new_side(2, peers, count, is_v, 1);
    fill(in_place ? &in : &out, in_place ? rank : 0, rank, 0);
    if (is_v && in_place)
        COLLECTIVE(Allgatherv, allgatherv, IN_PLACE, in.data, in.counts, in.displs, spaced, comm);
    else if (is_v)
        COLLECTIVE(Allgatherv, allgatherv, out.data, out.counts[0], MPI_INT, in.data, in.counts, in.displs,
                   spaced, comm);
    else if (in_place)
        COLLECTIVE(Allgather, allgather, IN_PLACE, in.data, count, spaced, comm);
    else
        COLLECTIVE(Allgather, allgather, out.data, count, MPI_INT, in.data, count, spaced, comm);
    for (int peer = 0; peer < peers; peer++)
        take(&in, peer, peer, 0);
    release(&out, &in);
}

static void alltoall(int count, char variant) {
    side out = new_side(1, peers, count, !!variant, rank), in = new_side(2, peers, count, !!variant, rank);
    for (int peer = 0; peer < peers; peer++)
        fill(in_place ? &in : &out, peer, rank, peer);
    void *data = in_place ? MPI_IN_PLACE : out.data;
    int *counts = in_place ? NULL : out.counts;
    MPI_Datatype type = in_place ? MPI_DATATYPE_NULL : MPI_INT, *types = in_place ? NULL : out.types;
    if (variant == 'w')
        COLLECTIVE(Alltoallw, alltoallw, data, counts, out.bytes, types, in.data, in.counts, in.bytes, in.types, comm);
    else if (variant == 'v')
        COLLECTIVE(Alltoallv, alltoallv, data, counts, out.displs, type, in.data, in.counts, in.displs, spaced, comm);
    else
        COLLECTIVE(Alltoall, alltoall, data, count, type, in.data, count, spaced, comm);
    for (int peer = 0; peer < peers; peer++)
        take(&in, peer, peer, rank);
    release(&out, &in);
}

/* Rank 0 enters late: only after it has seen that no peer has got through. */
static void barrier(void) {
    int is_late = world_rank == 0, found = 0;
    int late_peers = is_inter ? peers : peers - 1, hears_late = !is_late && (!is_inter || rank != world_rank);
    for (int i = 0; i < 200 && is_late && !found; i++)
        MPI_Iprobe(MPI_ANY_SOURCE, 0, comm, &found, MPI_STATUS_IGNORE);
    CHECK(!found);
    COLLECTIVE(Barrier, barrier, comm);
    if (hears_late)
        MPI_Send(NULL, 0, MPI_INT, 0, 0, comm);
    for (int i = 0; i < late_peers && is_late; i++)
        MPI_Recv(NULL, 0, MPI_INT, MPI_ANY_SOURCE, 0, comm, MPI_STATUS_IGNORE);
}

static void run_all(MPI_Comm on, int first_root, int second_root) {
    comm = on;
    MPI_Comm_rank(comm, &rank);
    MPI_Comm_test_inter(comm, &is_inter);
    (is_inter ? MPI_Comm_remote_size : MPI_Comm_size)(comm, &peers);
    int counts[] = {0, 1, 67, 20011};
    EACH_FORM {
        barrier();
        for (in_place = 0; in_place <= !is_inter; in_place++) {
            for (int i = 0; i < LENGTH(counts); i++) {
                bcast(counts[i], first_root);
                bcast(counts[i], second_root);
                for (int is_v = 0; is_v < 2; is_v++) {
                    gather(counts[i], is_v, first_root);
                    gather(counts[i], is_v, second_root);
                    scatter(counts[i], is_v, first_root);
                    scatter(counts[i], is_v, second_root);
                    allgather(counts[i], is_v);
                }
                alltoall(counts[i], 0);
                alltoall(counts[i], 'v');
                alltoall(counts[i], 'w');
            }
        }
    }
}

int main(void) {
    start();
    spaced = committed_resized(MPI_INT, 0, 2 * sizeof(int));
    run_all(MPI_COMM_WORLD, 0, world_size - 1);
    if (world_size > 1) {
        /* The roots are the first rank of the world and its last. */
        int boundary = world_size / 2, last = world_size - 1, is_low = world_rank < boundary;
        run_all(two_groups(boundary), !is_low ? 0 : world_rank == 0 ? MPI_ROOT : MPI_PROC_NULL,
                is_low ? last - boundary : world_rank == last ? MPI_ROOT : MPI_PROC_NULL);
    }
    return finish();
}
