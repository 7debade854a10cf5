/* Makes an unsupported call twice, under the error handler that the argument names. */

#include "check.h"

static void ignore(MPI_Comm *comm, int *code, ...) { (void)comm, (void)code; }

int main(int argc, char **argv) {
    CHECK(argc == 2);
    start();
    MPI_Errhandler handler = strcmp(argv[1], "fatal") == 0 ? MPI_ERRORS_ARE_FATAL : MPI_ERRORS_RETURN;
    if (strcmp(argv[1], "own") == 0)
        MPI_Comm_create_errhandler(ignore, &handler);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, handler);

    MPIX_Stream stream;
    for (int i = 0; i < 2; i++)
        FAILS(MPI_ERR_UNSUPPORTED_OPERATION, MPIX_Stream_create(MPI_INFO_NULL, &stream));
    return finish();
}
