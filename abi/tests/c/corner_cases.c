/* Cases that have bitten users of MPI libraries. reductions.c has those about user operations. */

#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "check.h"

#define WORLD MPI_COMM_WORLD

static int last;

/* Every threshold is a power of two, so this passes on both sides of each. */
static void reduce_in_place_at_the_last_rank(void) {
    for (int power = 1; power <= 1 << 18; power *= 2)
        for (int count = power - 1; count <= power + 1; count++)
            for (form = BLOCKING; form <= NONBLOCKING; form++) {
                int *data = blank(count), is_root = world_rank == last;
                for (int i = 0; i < count; i++)
                    data[i] = i + world_rank;
                COLLECTIVE(Reduce, reduce, is_root ? MPI_IN_PLACE : data, is_root ? data : NULL, count, MPI_INT,
                           MPI_SUM, last, WORLD);
                for (int i = 0; i < count; i++)
                    CHECK(data[i] == (is_root ? i * world_size + last * world_size / 2 : i + world_rank));
                free(data);
            }
}

/* Even ranks describe the data as ints, and odd ranks as one element, which may be empty. */
static void the_same_data_under_different_types(int ints) {
    MPI_Datatype whole;
    MPI_Type_contiguous(ints, MPI_INT, &whole);
    MPI_Type_commit(&whole);
    int count = world_rank % 2 ? 1 : ints, *own = blank(ints), *all = blank(ints * world_size);
    MPI_Datatype type = world_rank % 2 ? whole : MPI_INT;
    for (int i = 0; i < ints; i++)
        own[i] = datum(world_rank, 0, i);
    MPI_Allgather(own, count, type, all, count, type, WORLD);
    MPI_Bcast(own, count, type, last, WORLD);
    for (int i = 0; i < ints * world_size; i++)
        CHECK(all[i] == datum(i / ints, 0, i % ints) && own[i % ints] == datum(last, 0, i % ints));
    MPI_Type_free(&whole);
    free(own), free(all);
}

static void every_rank_gets_the_same_bits(int count) {
    double operands[] = {1e16, 1, -1e16, 1};
    double *in = malloc(3 * count * sizeof *in), *sum = in + count, *first = sum + count;
    for (int i = 0; i < count; i++)
        in[i] = operands[(world_rank + i) % 4];
    for (int run = 0; run < 5; run++) {
        usleep((world_rank + run) % 3 * 500);
        MPI_Allreduce(in, sum, count, MPI_DOUBLE, MPI_SUM, WORLD);
        if (run == 0) {
            memcpy(first, sum, count * sizeof *sum);
            MPI_Bcast(first, count, MPI_DOUBLE, 0, WORLD);
        }
        CHECK(memcmp(first, sum, count * sizeof *sum) == 0);
    }
    free(in);
}

static void thousands_in_flight(void) {
    enum { N = 2000 };
    static int values[N];
    static MPI_Request requests[N];
    for (int i = 0; i < N; i++) {
        values[i] = i + world_rank;
        if (i % 2)
            MPI_Iallreduce(MPI_IN_PLACE, &values[i], 1, MPI_INT, MPI_MAX, WORLD, &requests[i]);
        else
            MPI_Ibcast(&values[i], 1, MPI_INT, last, WORLD, &requests[i]);
    }
    MPI_Barrier(WORLD);
    for (int i = N - 1; i >= 0; i--) {
        MPI_Wait(&requests[i], MPI_STATUS_IGNORE);
        CHECK(values[i] == i + last);
    }
}

static void new_pages_at_an_old_address(void) {
    enum { BYTES = 4 << 20 };
    const int access = PROT_READ | PROT_WRITE, flags = MAP_PRIVATE | MAP_ANONYMOUS;
    char *memory = mmap(NULL, BYTES, access, flags, -1, 0);
    for (int round = 1; round <= 4; round++) {
        if (world_rank == 0)
            memset(memory, round, BYTES);
        MPI_Bcast(memory, BYTES, MPI_BYTE, 0, WORLD);
        CHECK(memory[0] == round && memcmp(memory, memory + 1, BYTES - 1) == 0);
        if (round == 1)
            CHECK(munmap(memory, BYTES) == 0 && mmap(memory, BYTES, access, flags, -1, 0) == memory);
        else if (round == 2)
            CHECK(madvise(memory, BYTES, MADV_DONTNEED) == 0);
        else
            CHECK(system("true") == 0);
    }
    munmap(memory, BYTES);
}

static long peak_kib(void) {
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_maxrss;
}

/* The root could run 160 MiB ahead while the last rank polls for something else. */
static void a_busy_receiver_stays_small(void) {
    static char data[8192];
    long before = peak_kib();
    for (double begin = MPI_Wtime(); world_rank == last && MPI_Wtime() < begin + 0.5;)
        MPI_Iprobe(0, 99, WORLD, (int[]){0}, MPI_STATUS_IGNORE);
    for (int i = 0; i < 20000; i++) {
        if (world_rank == 0)
            MPI_Send(data, sizeof data, MPI_BYTE, last, 0, WORLD);
        if (world_rank == last)
            MPI_Recv(data, sizeof data, MPI_BYTE, 0, 0, WORLD, MPI_STATUS_IGNORE);
    }
    CHECK(peak_kib() - before < 100 << 10);
}

static void a_send_just_before_finalize(void) {
    if (world_rank != last)
        MPI_Send(&world_rank, 1, MPI_INT, last, 0, WORLD);
    else
        usleep(200000);
    for (int from = 0, got; from < last && world_rank == last; from++)
        CHECK(MPI_Recv(&got, 1, MPI_INT, from, 0, WORLD, MPI_STATUS_IGNORE) == MPI_SUCCESS && got == from);
}

int main(void) {
    start();
    last = world_size - 1;
    if (last > 0)
        a_busy_receiver_stays_small();
    reduce_in_place_at_the_last_rank();
    for (int ints = 0; ints < 200000; ints = ints * 20 + 1)
        the_same_data_under_different_types(ints);
    every_rank_gets_the_same_bits(1);
    every_rank_gets_the_same_bits(50001);
    thousands_in_flight();
    new_pages_at_an_old_address();
    a_send_just_before_finalize();
    return finish();
}
