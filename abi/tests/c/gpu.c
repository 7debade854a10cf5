/* GPU buffers: each call must leave the same bytes, gaps included, as it does on host memory.
 *
 *   gpu DRIVER early|late|touch
 *
 * The stand-in driver is loaded before or after MPI_Init. `touch` reads its memory, which must fault. */

#include <dlfcn.h>

#include "check.h"

#define WORLD MPI_COMM_WORLD

enum { LONG = 15000, ROOM = 8 * LONG };

static void *(*device_alloc)(size_t, int), *(*device_bytes)(const void *), *(*device_end)(void);
static _Atomic long *copies;

/* The buffers of the call in hand; the two that are checked, of which either may be on the host; and their models. */
static int *S, *R, *tried[2], *model[2], room, left, right;

static int *view(int *buffer) { return device_bytes(buffer) ? device_bytes(buffer) : buffer; }

static void load(const char *path) {
    void *driver = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    CHECK(driver);
    device_alloc = dlsym(driver, "device_alloc"), device_bytes = dlsym(driver, "device_bytes");
    device_end = dlsym(driver, "device_end"), copies = dlsym(driver, "copies");
    ((int (*)(unsigned))dlsym(driver, "cuInit"))(0);
}

static void take(int **buffers) {
    S = buffers[0], R = buffers[1];
    int *send = view(S), *recv = view(R);
    for (int i = 0; i < room; i++)
        send[i] = datum(world_rank, 1, i), recv[i] = datum(world_rank, 2, i);
}

#define SAME(...)                                                            \
    do {                                                                     \
        for (int turn = 0; turn < 2; turn++) {                               \
            take(turn ? tried : model);                                      \
            __VA_ARGS__;                                                     \
        }                                                                    \
        CHECK(!memcmp(view(tried[0]), model[0], room * sizeof(int)));        \
        CHECK(!memcmp(view(tried[1]), model[1], room * sizeof(int)));        \
    } while (0)
#define BOTH(...) SAME(COLLECTIVE(__VA_ARGS__))

/* It reads its operands, so it faults on device memory. Its type is one int in every two. */
static void xor_gapped(void *in, void *inout, int *count, MPI_Datatype *type) {
    for (int i = 0; i < *count && *type != MPI_DATATYPE_NULL; i++)
        ((int *)inout)[2 * i] ^= ((int *)in)[2 * i];
}

static void collectives(int n, MPI_Datatype type, MPI_Op op, MPI_Comm line) {
    int counts[MAX_RANKS], places[MAX_RANKS], offsets[MAX_RANKS], root = world_size - 1, is_root = world_rank == root;
    MPI_Datatype types[MAX_RANKS];
    for (int rank = 0; rank < MAX_RANKS; rank++)
        counts[rank] = n, types[rank] = type, places[rank] = (2 - rank) * (n + 1), offsets[rank] = 8 * places[rank];
    BOTH(Bcast, bcast, R, n, type, root, WORLD);
    BOTH(Gather, gather, S, n, type, R, n, type, root, WORLD);
    BOTH(Gather, gather, is_root ? MPI_IN_PLACE : S, n, type, R, n, type, root, WORLD);
    BOTH(Gatherv, gatherv, S, n, type, R, counts, places, type, root, WORLD);
    BOTH(Scatter, scatter, S, n, type, is_root ? MPI_IN_PLACE : R, n, type, root, WORLD);
    BOTH(Scatterv, scatterv, S, counts, places, type, R, n, type, root, WORLD);
    BOTH(Allgather, allgather, S, n, type, R, n, type, WORLD);
    BOTH(Allgatherv, allgatherv, MPI_IN_PLACE, 0, type, R, counts, places, type, WORLD);
    BOTH(Alltoall, alltoall, MPI_IN_PLACE, 0, type, R, n, type, WORLD);
    BOTH(Alltoallv, alltoallv, S, counts, places, type, R, counts, places, type, WORLD);
    BOTH(Alltoallw, alltoallw, S, counts, offsets, types, R, counts, offsets, types, WORLD);
    BOTH(Reduce, reduce, is_root ? MPI_IN_PLACE : S, R, n, type, op, root, WORLD);
    BOTH(Allreduce, allreduce, S, R, n, type, op, WORLD);
    BOTH(Allreduce, allreduce, MPI_IN_PLACE, R, n, type, op, WORLD);
    BOTH(Reduce_scatter, reduce_scatter, S, R, counts, type, op, WORLD);
    BOTH(Reduce_scatter_block, reduce_scatter_block, S, R, n, type, op, WORLD);
    BOTH(Scan, scan, S, R, n, type, op, WORLD);
    BOTH(Exscan, exscan, S, R, n, type, op, WORLD);
    BOTH(Neighbor_alltoall, neighbor_alltoall, S, n, type, R, n, type, line);
}

static void between_groups(int n, MPI_Comm inter) {
    BOTH(Bcast, bcast, R, n, MPI_INT, world_rank == 0 ? MPI_ROOT : 0, inter);
    BOTH(Allreduce, allreduce, S, R, n, MPI_INT, MPI_SUM, inter);
}

static void messages(int n, MPI_Datatype type, MPI_Op op) {
    MPI_Request requests[2];
    MPI_Status status, statuses[2];
    MPI_Message message;
    int position, done;

    /* The receive has room to spare, which must not change. */
    SAME(MPI_Sendrecv(S, n, type, right, 0, R, n + 3, type, left, 0, WORLD, &status));
    SAME(MPI_Sendrecv_replace(R, n, type, right, 0, left, 0, WORLD, &status));
    SAME(FAILS(MPI_ERR_TRUNCATE, MPI_Sendrecv(S, n + 1, type, right, 0, R, n, type, left, 0, WORLD, &status)));
    SAME({
        MPI_Irecv(R, n, type, left, 0, WORLD, &requests[0]);
        MPI_Ssend(S, n, type, right, 0, WORLD);
        do MPI_Test(&requests[0], &done, &status); while (!done);
    });
    SAME({
        MPI_Irecv(R, n, type, left, 9, WORLD, &requests[0]);
        MPI_Cancel(&requests[0]);
        MPI_Wait(&requests[0], &status);
    });
    SAME({
        MPI_Isend(S, n, type, right, 0, WORLD, &requests[0]);
        MPI_Request_free(&requests[0]);
        MPI_Recv(R, n, type, left, 0, WORLD, &status);
        MPI_Barrier(WORLD);
    });
    SAME({
        MPI_Recv_init(R, n, type, left, 0, WORLD, &requests[0]);
        MPI_Send_init(S, n, type, right, 0, WORLD, &requests[1]);
        for (int round = 0; round < 2; round++) {
            view(S)[0] += 5;
            MPI_Startall(2, requests);
            MPI_Waitall(2, requests, statuses);
        }
        MPI_Request_free(&requests[0]);
        MPI_Request_free(&requests[1]);
    });
    SAME(MPI_Reduce_local(S, R, n, type, op));
    SAME({
        MPI_Isend(S, n, type, right, 0, WORLD, &requests[0]);
        MPI_Mprobe(left, 0, WORLD, &message, &status);
        MPI_Mrecv(R, n, type, &message, &status);
        MPI_Wait(&requests[0], &status);
    });
    SAME({
        MPI_Irecv(R, n, type, left, 0, WORLD, &requests[0]);
        MPI_Bsend(S, n, type, right, 0, WORLD);
        do MPI_Request_get_status(requests[0], &done, &status); while (!done);
        CHECK(view(R)[0] == datum(left, 1, 0));
        MPI_Wait(&requests[0], &status);
    });
    SAME(position = 4; MPI_Pack(S, n, type, R, room, &position, WORLD));
    SAME(position = 4; MPI_Unpack(S, room, &position, R, n, type, WORLD));
}

/* Each rank has the window of the next to itself. */
static void one_sided(int n, MPI_Datatype type) {
    MPI_Win win;
    MPI_Request request;
    MPI_Win_allocate(n * sizeof(int), 1, MPI_INFO_NULL, WORLD, &(void *){0}, &win);
    MPI_Win_lock_all(0, win);
    SAME({
        MPI_Put(S, n, type, right, 0, n, MPI_INT, win);
        MPI_Win_flush(right, win);
        MPI_Get_accumulate(S, n, type, R, n, type, right, 0, n, MPI_INT, MPI_SUM, win);
        MPI_Win_flush(right, win);
        MPI_Rget(S, n, type, right, 0, n, MPI_INT, win, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        MPI_Compare_and_swap(R, S, S + 1, MPI_INT, right, 0, win);
        MPI_Win_flush(right, win);
    });
    MPI_Win_unlock_all(win);
    MPI_Win_free(&win);
}

/* Two receives in flight fill alternate ints, so neither may write its gaps. Each takes one copy. */
static void interleaved(int *device, MPI_Datatype gapped) {
    MPI_Request requests[2];
    MPI_Status statuses[2];
    long before = *copies;
    take(model);
    for (int odd = 0; odd < 2; odd++) MPI_Irecv(device + odd, 100, gapped, left, odd, WORLD, &requests[odd]);
    for (int odd = 0; odd < 2; odd++) MPI_Send(S + odd, 100, gapped, right, odd, WORLD);
    MPI_Waitall(2, requests, statuses);
    for (int i = 0; i < 200; i++) CHECK(view(device)[i] == datum(left, 1, i));
    CHECK(*copies == before + 2);
}

static int completed(int code, MPI_Request *request) { return code ? code : MPI_Wait(request, MPI_STATUS_IGNORE); }

/* Every kind of call reports a buffer that cannot be staged with the error's own class. */
static void staging_fails(int class, int *buffer, MPI_Count count) {
    MPI_Request request;
    MPI_Comm comm;
    FAILS(class, MPI_Send_c(buffer, count, MPI_INT, right, 0, WORLD));
    FAILS(class, completed(MPI_Isend_c(buffer, count, MPI_INT, right, 0, WORLD, &request), &request));
    MPI_Send_init_c(buffer, count, MPI_INT, right, 0, WORLD, &request);
    FAILS(class, completed(MPI_Start(&request), &request));
    MPI_Request_free(&request);
    if (class == MPI_ERR_NO_MEM)
        FAILS(class, MPI_Recv_c(buffer, count, MPI_INT, left, 0, WORLD, MPI_STATUS_IGNORE));

    MPI_Comm_dup(MPI_COMM_SELF, &comm);
    MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
    MPI_Allreduce_init_c(MPI_IN_PLACE, buffer, count, MPI_INT, MPI_SUM, comm, MPI_INFO_NULL, &request);
    FAILS(class, completed(MPI_Start(&request), &request));
    MPI_Request_free(&request);
    FAILS(class, MPI_Allreduce_c(MPI_IN_PLACE, buffer, count, MPI_INT, MPI_SUM, comm));
}

int main(int argc, char **argv) {
    CHECK(argc == 3);
    if (strcmp(argv[2], "late")) load(argv[1]);
    if (!strcmp(argv[2], "touch")) return *(volatile int *)device_alloc(4, 0);
    start();
    left = (world_rank + world_size - 1) % world_size, right = (world_rank + 1) % world_size;
    MPI_Comm line, inter = two_groups(1);
    MPI_Cart_create(WORLD, 1, &world_size, (int[]){0}, 0, &line);
    if (!copies) load(argv[1]);

    MPI_Op op;
    MPI_Datatype gapped = committed_resized(MPI_INT, 0, 2 * sizeof(int));
    MPI_Op_create(xor_gapped, 0, &op);
    MPI_Buffer_attach(blank(ROOM), ROOM * sizeof(int));
    int *device[2] = {device_alloc(ROOM * sizeof(int), 0), device_alloc(ROOM * sizeof(int), 1)};
    int *host[2] = {blank(ROOM), blank(ROOM)};
    model[0] = blank(ROOM), model[1] = blank(ROOM);

    /* First all buffers are on the GPU; then some sides of some ranks, and none of the last of three. */
    for (int mixed = 0; mixed < 2; mixed++) {
        for (int side = 0; side < 2; side++) tried[side] = !mixed || side == world_rank ? device[side] : host[side];
        for (int n = 3; n <= LONG; n += LONG - 3) {
            room = 6 * (n + 1) + 100;
            EACH_FORM {
                collectives(n, MPI_INT, MPI_SUM, line);
                collectives(n, gapped, op, line);
                between_groups(n, inter);
            }
            MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
            messages(n, MPI_INT, MPI_SUM);
            messages(n, gapped, op);
            MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
            one_sided(n, MPI_INT);
            one_sided(n, gapped);
        }
    }
    interleaved(device[0], gapped);

    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    FAILS(MPI_ERR_ARG, MPI_Win_create(device[0], 4, 1, MPI_INFO_NULL, WORLD, &(MPI_Win){MPI_WIN_NULL}));
    /* A buffer that runs off the end of device memory, and one that is too long for a copy on the host. */
    staging_fails(MPI_ERR_BUFFER, (int *)device_end() - 1, 2);
    staging_fails(MPI_ERR_NO_MEM, device[0], (MPI_Count)1 << 56);
    return finish();
}
