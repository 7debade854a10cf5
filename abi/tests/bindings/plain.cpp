// A C++ program that calls only MPI's C functions.

#include <mpi.h>

#include <iostream>
#include <string>

int main() {
    int rank, ranks;
    MPI_Init(nullptr, nullptr);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    MPI_Finalize();
    std::cout << "rank " + std::to_string(rank) + " of " + std::to_string(ranks) + " passed\n";
}
