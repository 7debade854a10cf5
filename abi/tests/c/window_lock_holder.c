/* Rank 2 takes the lock on rank 0 and never gives it up, while rank 1 asks for it.
 *
 *   window_lock_holder created|allocated dies|stays */

#include <signal.h>
#include <unistd.h>

#include "window.h"

int main(int argc, char **argv) {
    CHECK(argc == 3);
    start();
    struct window w = open_window(argv[1][0] == 'c' ? CREATED : ALLOCATED, sizeof(int), 1);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    MPI_Win_set_name(w.win, "table");
    int value = 0;
    if (world_rank == 2) {
        OK(MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, w.win));
        MPI_Ssend(NULL, 0, MPI_INT, 1, 0, MPI_COMM_WORLD);
        if (argv[2][0] == 'd')
            raise(SIGKILL);
        pause();
    } else if (world_rank == 1) {
        MPI_Recv(NULL, 0, MPI_INT, 2, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        int code = MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, w.win);
        CHECK(code != MPI_SUCCESS && mentions(code, "rank 2"));
        /* The dead rank as a target. Its memory may still be mapped, but a rank that polls that must learn of it. */
        for (code = MPI_Win_lock(MPI_LOCK_SHARED, 2, MPI_MODE_NOCHECK, w.win); code == MPI_SUCCESS;)
            if ((code = MPI_Get(&value, 1, MPI_INT, 2, 0, 1, MPI_INT, w.win)) == MPI_SUCCESS)
                code = MPI_Win_flush(2, w.win);
        CHECK(mentions(code, "rank 2"));
        MPI_Win_unlock(2, w.win);
    }
    CHECK(mentions(MPI_Win_fence(0, w.win), "rank 2"));
    CHECK(MPI_Win_free(&w.win) != MPI_SUCCESS && w.win == MPI_WIN_NULL);
    return finish();
}
