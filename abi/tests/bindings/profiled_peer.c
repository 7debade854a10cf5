/* The C profiler of profiled.f90. */

#include <mpi.h>

static int barriers, sizes;

int MPI_Barrier(MPI_Comm comm) { return barriers++, PMPI_Barrier(comm); }

int MPI_Comm_size(MPI_Comm comm, int *size) { return sizes++, PMPI_Comm_size(comm, size); }

void c_counts_(int *barrier_calls, int *size_calls) { *barrier_calls = barriers, *size_calls = sizes; }
