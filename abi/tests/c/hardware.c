/* Splits by hardware, among ranks that bind themselves to the first two processors in turn. */

#define _GNU_SOURCE
#include <sched.h>

#include "check.h"

static int is_bound_within(const char *resource) {
    MPI_Info info;
    char value[8];
    int room = sizeof value;
    MPI_Get_hw_resource_info(&info);
    CHECK(QUERY(MPI_Info_get_string, info, resource, &room, value));
    MPI_Info_free(&info);
    return strcmp(value, "true") == 0;
}

/* The size of the caller's part, or 0. */
static int split(MPI_Comm comm, int kind, char *resource) {
    MPI_Info info;
    MPI_Comm part;
    int size = 0, room = 50;
    MPI_Info_create(&info);
    if (kind != MPI_COMM_TYPE_HW_UNGUIDED)
        MPI_Info_set(info, "mpi_hw_resource_type", resource);
    MPI_Comm_split_type(comm, kind, 0, info, &part);
    if (part != MPI_COMM_NULL)
        MPI_Comm_size(part, &size), MPI_Comm_free(&part);
    if (kind == MPI_COMM_TYPE_HW_UNGUIDED)
        CHECK(QUERY(MPI_Info_get_string, info, "mpi_hw_resource_type", &room, resource) == (size > 0));
    MPI_Info_free(&info);
    return size;
}

int main(void) {
    start();
    cpu_set_t all, own;
    char chosen[50];
    memset(&all, 0xff, sizeof all);
    CHECK(sched_setaffinity(0, sizeof all, &all) == 0 && sched_getaffinity(0, sizeof all, &all) == 0);
    CHECK(CPU_COUNT(&all) > 1 && world_size == 3 && !is_bound_within("hwloc://PU") && is_bound_within("mpi_shared_memory"));
    CHECK(split(MPI_COMM_WORLD, MPI_COMM_TYPE_HW_GUIDED, "hwloc://PU") == 0);
    CHECK(split(MPI_COMM_WORLD, MPI_COMM_TYPE_HW_UNGUIDED, chosen) == 0);

    CPU_ZERO(&own);
    for (int cpu = 0, skipped = 0; CPU_COUNT(&own) == 0; cpu++)
        if (CPU_ISSET(cpu, &all) && skipped++ == world_rank % 2)
            CPU_SET(cpu, &own);
    CHECK(sched_setaffinity(0, sizeof own, &own) == 0 && is_bound_within("hwloc://PU") && is_bound_within("hwloc://NUMANode"));
    int together = world_rank == 1 ? 1 : 2;
    CHECK(split(MPI_COMM_WORLD, MPI_COMM_TYPE_HW_GUIDED, "hwthread") == together);
    CHECK(split(MPI_COMM_WORLD, MPI_COMM_TYPE_RESOURCE_GUIDED, "hwloc://Package") >= together);
    CHECK(split(MPI_COMM_WORLD, MPI_COMM_TYPE_HW_GUIDED, "no such thing") == 0);
    CHECK(split(MPI_COMM_WORLD, MPI_COMM_TYPE_HW_UNGUIDED, chosen) == together);
    CHECK(split(MPI_COMM_WORLD, MPI_COMM_TYPE_HW_GUIDED, chosen) == together);
    CHECK(split(MPI_COMM_WORLD, world_rank ? MPI_COMM_TYPE_HW_GUIDED : MPI_UNDEFINED, "PU") == (world_rank > 0));
    return finish();
}
