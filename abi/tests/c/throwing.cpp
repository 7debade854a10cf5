// An error handler that throws, as C++ programs like to have.

#include <mpi.h>

#include <iostream>

static void raise_code(MPI_Comm *, int *code, ...) { throw *code; }

template <typename Call> static bool throws(int wanted, Call call) {
    try {
        call();
    } catch (int code) {
        MPI_Error_class(code, &code);
        return code == wanted;
    }
    return false;
}

int main() {
    MPI_Errhandler handler;
    MPI_Init(nullptr, nullptr);
    MPI_Comm_create_errhandler(raise_code, &handler);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, handler);
    int caught = throws(MPI_ERR_COUNT, [] { MPI_Send(nullptr, -1, MPI_INT, 0, 0, MPI_COMM_WORLD); }) +
                 throws(MPI_ERR_TAG, [] { MPI_Comm_call_errhandler(MPI_COMM_WORLD, MPI_ERR_TAG); });
    std::cout << "caught " << caught;
    return MPI_Finalize();
}
