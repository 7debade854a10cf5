/* Where the size of an allocation comes from the caller, a refusal is MPI_ERR_NO_MEM, and no other rank hangs.
 *
 *   no_memory types|copies|collectives|operands|handles */

#define _GNU_SOURCE
#include <malloc.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "check.h"

#define WORLD MPI_COMM_WORLD

enum { LARGE = 256 << 10, N = 100000, UNLIMITED = -1 };

void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t), *__libc_realloc(void *, size_t);

/* How many more large allocations succeed. */
static _Thread_local int granted = UNLIMITED;

static int refuses(size_t size) {
    if (size < LARGE || granted == UNLIMITED)
        return 0;
    return granted == 0 || (granted--, 0);
}

void *malloc(size_t size) { return refuses(size) ? NULL : __libc_malloc(size); }
void *calloc(size_t count, size_t size) { return refuses(count * size) ? NULL : __libc_calloc(count, size); }
void *realloc(void *old, size_t size) {
    return size > malloc_usable_size(old) && refuses(size) ? NULL : __libc_realloc(old, size);
}

/* Refuses the call's first large allocation, then its second, and so on until it has all that it needs. */
#define EACH_REFUSAL(call)                           \
    for (int allowed = 0, code;; allowed++) {        \
        granted = allowed;                           \
        code = (call);                               \
        granted = UNLIMITED;                         \
        if (code == MPI_SUCCESS && allowed > 0)      \
            break;                                   \
        CHECK(class_of(code) == MPI_ERR_NO_MEM);     \
    }

static struct { double value; int index; } out[N], in[N];

static void types(void) {
    static int lengths[N], places[N], ones[N], zeros[N], undivided[N], unsaid[N];
    static MPI_Aint offsets[N];
    static MPI_Count wide_lengths[N], wide_places[N];
    static MPI_Datatype members[N];
    for (int i = 0; i < N; i++) {
        wide_lengths[i] = lengths[i] = 1 + i % 2;
        wide_places[i] = places[i] = 5 * i + i % 3;
        offsets[i] = 4L * places[i];
        members[i] = i % 2 ? MPI_INT : MPI_SHORT;
        ones[i] = 1, undivided[i] = MPI_DISTRIBUTE_NONE, unsaid[i] = MPI_DISTRIBUTE_DFLT_DARG;
    }
    MPI_Datatype type;
    EACH_REFUSAL(MPI_Type_indexed(N, lengths, places, MPI_INT, &type));
    CHECK(QUERY(MPI_Type_size, type) == 6 * N);
    EACH_REFUSAL(MPI_Type_indexed_c(N, wide_lengths, wide_places, MPI_INT, &type));
    EACH_REFUSAL(MPI_Type_create_hindexed(N, lengths, offsets, MPI_INT, &type));
    EACH_REFUSAL(MPI_Type_create_indexed_block(N, 2, places, MPI_INT, &type));
    EACH_REFUSAL(MPI_Type_create_hindexed_block(N, 2, offsets, MPI_INT, &type));
    EACH_REFUSAL(MPI_Type_create_subarray(N, ones, ones, zeros, MPI_ORDER_C, MPI_INT, &type));
    EACH_REFUSAL(MPI_Type_create_darray(1, 0, N, ones, undivided, unsaid, ones, MPI_ORDER_C, MPI_INT, &type));
    EACH_REFUSAL(MPI_Type_create_struct(N, lengths, offsets, members, &type));
    CHECK(QUERY(MPI_Type_size, type) == 5 * N);
    granted = 0;
    CHECK(MPI_Type_commit(&type) == MPI_SUCCESS && MPI_Type_free(&type) == MPI_SUCCESS);
    granted = UNLIMITED;
}

static void copies(void) {
    static MPI_Request requests[N];
    static char external[12 * N];
    MPI_Aint written = 0, read = 0;
    int flag;
    for (int i = 0; i < N; i++)
        requests[i] = MPI_REQUEST_NULL, out[i].value = i;
    EACH_REFUSAL(MPI_Request_get_status_all(N, requests, &flag, MPI_STATUSES_IGNORE));
    EACH_REFUSAL(MPI_Sendrecv_replace(in, N, MPI_DOUBLE_INT, MPI_PROC_NULL, 0, MPI_PROC_NULL, 0, WORLD, MPI_STATUS_IGNORE));
    EACH_REFUSAL(MPI_Pack_external("external32", out, N, MPI_DOUBLE_INT, external, sizeof external, &written));
    EACH_REFUSAL(MPI_Unpack_external("external32", external, sizeof external, &read, in, N, MPI_DOUBLE_INT));
    CHECK(in[N - 1].value == N - 1);

    /* This needs no copy of its buffers. */
    memset(in, 0, sizeof in);
    granted = 0;
    CHECK(MPI_Reduce_local(out, in, N, MPI_DOUBLE_INT, MPI_MAXLOC) == MPI_SUCCESS);
    granted = UNLIMITED;
    for (int i = 0; i < N; i++)
        CHECK(in[i].value == i);
}

static int completed(int code, MPI_Request *request) { return code ? code : MPI_Wait(request, MPI_STATUS_IGNORE); }

/* The last rank cannot make its first packed copy, or its second. */
static void collectives(void) {
    for (int allowed = 0; allowed < 2; allowed++) {
        for (int way = 0; way < 4; way++) {
            MPI_Comm comm;
            MPI_Request request;
            MPI_Comm_dup(WORLD, &comm);
            if (way >= 2)
                MPI_Allreduce_init(out, in, N, MPI_DOUBLE_INT, MPI_MAXLOC, comm, MPI_INFO_NULL, &request);
            if (way == 3)
                MPI_Comm_free(&comm);
            MPI_Barrier(WORLD), MPI_Barrier(WORLD);
            granted = world_rank == world_size - 1 ? allowed : UNLIMITED;
            int code = way == 0   ? MPI_Allreduce(out, in, N, MPI_DOUBLE_INT, MPI_MAXLOC, comm)
                       : way == 1 ? completed(MPI_Iallreduce(out, in, N, MPI_DOUBLE_INT, MPI_MAXLOC, comm, &request), &request)
                                  : completed(MPI_Start(&request), &request);
            granted = UNLIMITED;
            FAILS(MPI_ERR_NO_MEM, code);
            CHECK(MPI_Barrier(WORLD) == MPI_SUCCESS);
        }
    }
}

static void leave_as_it_is(void *from, void *to, int *count, MPI_Datatype *type) {
    (void)from, (void)to, (void)count, (void)type;
}

/* Two ints that lie further apart than the last rank has address space left. A scan's last rank must reduce. */
static void operands(void) {
    const size_t apart = 1 << 30;
    char *memory = mmap(NULL, apart + 8, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    MPI_Datatype type;
    MPI_Op op;
    MPI_Type_create_hvector(2, 1, apart, MPI_INT, &type);
    MPI_Type_commit(&type);
    MPI_Op_create(leave_as_it_is, 0, &op);

    struct rlimit usual, tight;
    unsigned long pages = 0;
    FILE *sizes = fopen("/proc/self/statm", "r");
    CHECK(memory != MAP_FAILED && fscanf(sizes, "%lu", &pages) == 1 && !getrlimit(RLIMIT_AS, &usual));
    tight = (struct rlimit){pages * sysconf(_SC_PAGESIZE) + apart / 2, usual.rlim_max};
    int is_tight = world_rank == world_size - 1;
    CHECK(!setrlimit(RLIMIT_AS, is_tight ? &tight : &usual));
    FAILS(is_tight ? MPI_ERR_NO_MEM : MPI_SUCCESS, MPI_Scan(memory, memory + 4, 1, type, op, WORLD));
    CHECK(!setrlimit(RLIMIT_AS, &usual));
    CHECK(MPI_Scan(memory, memory + 4, 1, type, op, WORLD) == MPI_SUCCESS);
}

static void handles(void) {
    MPI_Datatype type, last_type = MPI_DATATYPE_NULL;
    MPI_Request request, last_request = MPI_REQUEST_NULL;
    MPI_Comm comm;
    int code, has_come, one = 1, got = UNTOUCHED;
    MPI_Comm_dup(WORLD, &comm);
    if (world_rank > 0) {
        FAILS(MPI_ERR_NO_MEM, completed(MPI_Ibarrier(comm, &request), &request));
        return;
    }
    granted = 0;
    while (!(code = MPI_Type_contiguous(2, MPI_INT, &type)))
        last_type = type;
    FAILS(MPI_ERR_NO_MEM, code);
    CHECK(MPI_Type_free(&last_type) == MPI_SUCCESS && MPI_Type_contiguous(2, MPI_INT, &type) == MPI_SUCCESS);

    while (!(code = MPI_Recv_init(&got, 1, MPI_INT, 0, 0, WORLD, &request)))
        last_request = request;
    FAILS(MPI_ERR_NO_MEM, code);

    /* An operation that gets no handle does not start. */
    FAILS(MPI_ERR_NO_MEM, MPI_Isend(&one, 1, MPI_INT, 0, 0, WORLD, &request));
    MPI_Iprobe(0, 0, WORLD, &has_come, MPI_STATUS_IGNORE);
    CHECK(!has_come);
    FAILS(MPI_ERR_NO_MEM, MPI_Irecv(&got, 1, MPI_INT, 0, 0, WORLD, &request));
    FAILS(MPI_ERR_NO_MEM, MPI_Ibarrier(comm, &request));
    MPI_Send(&one, 1, MPI_INT, 0, 0, WORLD);
    MPI_Probe(0, 0, WORLD, MPI_STATUS_IGNORE);
    CHECK(got == UNTOUCHED);
    MPI_Request_free(&last_request);
    CHECK(completed(MPI_Irecv(&got, 1, MPI_INT, 0, 0, WORLD, &request), &request) == MPI_SUCCESS && got == 1);
    granted = UNLIMITED;
}

int main(int argc, char **argv) {
    CHECK(argc == 2);
    start();
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    if (!strcmp(argv[1], "types")) types();
    else if (!strcmp(argv[1], "copies")) copies();
    else if (!strcmp(argv[1], "collectives")) collectives();
    else if (!strcmp(argv[1], "operands")) operands();
    else handles();
    return finish();
}
