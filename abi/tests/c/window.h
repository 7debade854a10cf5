/* What the tests of windows share. */

#ifndef WINDOW_H
#define WINDOW_H

#include "check.h"

enum flavor { CREATED, ALLOCATED, DYNAMIC, FLAVORS };
#define EACH_FLAVOR(flavor) for (enum flavor flavor = CREATED; flavor < FLAVORS; flavor++)

/* A window of zeros on all ranks, which returns its errors. A dynamic one counts in bytes, whatever the unit. */
struct window {
    MPI_Win win;
    enum flavor flavor;
    void *base;
    MPI_Aint starts[MAX_RANKS];
    int units[MAX_RANKS];
};

static inline struct window open_window_with(enum flavor flavor, MPI_Aint bytes, int unit, MPI_Info info) {
    struct window it = {.flavor = flavor};
    MPI_Aint start = 0;
    if (flavor == ALLOCATED) {
        MPI_Win_allocate(bytes, unit, info, MPI_COMM_WORLD, &it.base, &it.win);
        memset(it.base, 0, bytes);
    } else if (flavor == CREATED) {
        MPI_Win_create(it.base = calloc(bytes, 1), bytes, unit, info, MPI_COMM_WORLD, &it.win);
    } else {
        MPI_Win_create_dynamic(info, MPI_COMM_WORLD, &it.win);
        MPI_Win_attach(it.win, it.base = calloc(bytes, 1), bytes);
        MPI_Get_address(it.base, &start);
        unit = 1;
    }
    MPI_Win_set_errhandler(it.win, MPI_ERRORS_RETURN);
    MPI_Allgather(&start, 1, MPI_AINT, it.starts, 1, MPI_AINT, MPI_COMM_WORLD);
    MPI_Allgather(&unit, 1, MPI_INT, it.units, 1, MPI_INT, MPI_COMM_WORLD);
    return it;
}

static inline struct window open_window(enum flavor flavor, MPI_Aint bytes, int unit) {
    return open_window_with(flavor, bytes, unit, MPI_INFO_NULL);
}

/* The two arguments that name the byte at `offset` of a rank's part. */
#define AT(window, rank, offset) (rank), (window).starts[rank] + (MPI_Aint)(offset) / (window).units[rank]

static inline void close_window(struct window *it) {
    OK(MPI_Win_free(&it->win));
    if (it->flavor != ALLOCATED)
        free(it->base);
}

#endif
