/* Accesses outside a window or an epoch are errors, and touch no memory. */

#include "window.h"

enum { INTS = 10 };

static int right, ones[INTS + 1], got[INTS + 1];

/* Only the target of a dynamic window knows what is attached, so its refusal comes with the flush. */
static int flushed(struct window *w, int code) { return code ? code : MPI_Win_flush(right, w->win); }

static void outside_the_window(struct window *w) {
    MPI_Datatype gapped = committed_resized(MPI_INT, 0, 2 * sizeof(int));
    OK(MPI_Win_lock_all(0, w->win));
    int code = flushed(w, MPI_Put(ones, 2, MPI_INT, AT(*w, right, 36), 2, MPI_INT, w->win));
    char target[20];
    snprintf(target, sizeof target, "rank %d", right);
    CHECK(class_of(code) == MPI_ERR_RMA_RANGE && mentions(code, target) && mentions(code, "has 40 bytes"));
    CHECK(mentions(code, w->flavor == DYNAMIC ? "the 8 bytes at 0x" : "from 36 up to 44"));
    FAILS(MPI_ERR_RMA_RANGE, flushed(w, MPI_Put(ones, 1, MPI_INT, AT(*w, right, -4), 1, MPI_INT, w->win)));
    FAILS(MPI_ERR_RMA_RANGE, flushed(w, MPI_Get(got, INTS + 1, MPI_INT, AT(*w, right, 0), INTS + 1, MPI_INT, w->win)));
    FAILS(MPI_ERR_RMA_RANGE, flushed(w, MPI_Accumulate(ones, 6, MPI_INT, AT(*w, right, 0), 6, gapped, MPI_SUM, w->win)));
    FAILS(MPI_ERR_RMA_RANGE, flushed(w, MPI_Compare_and_swap(ones, ones, got, MPI_INT, AT(*w, right, 40), w->win)));
    FAILS(MPI_ERR_RMA_RANGE, flushed(w, MPI_Put(ones, 1, MPI_INT, right, (MPI_Aint)1 << 62, 1, MPI_INT, w->win)));
    /* The last element's gap may lie outside. */
    OK(flushed(w, MPI_Get(ones, 0, MPI_INT, AT(*w, right, 400), 0, MPI_INT, w->win)));
    OK(flushed(w, MPI_Get((int[5]){0}, 5, MPI_INT, AT(*w, right, 4), 5, gapped, w->win)));
    OK(MPI_Win_unlock_all(w->win));
    MPI_Type_free(&gapped);
}

static void outside_an_epoch(struct window *w) {
    int code = MPI_Put(ones, 1, MPI_INT, AT(*w, right, 0), 1, MPI_INT, w->win);
    CHECK(class_of(code) == MPI_ERR_RMA_SYNC && (w->flavor == DYNAMIC || mentions(code, "from 0 up to 4")));
    FAILS(MPI_ERR_RMA_SYNC, MPI_Win_unlock(right, w->win));
    FAILS(MPI_ERR_RMA_SYNC, MPI_Win_flush(right, w->win));
    FAILS(MPI_ERR_RMA_SYNC, MPI_Win_complete(w->win));

    OK(MPI_Win_lock(MPI_LOCK_SHARED, world_rank, 0, w->win));
    if (right != world_rank)
        FAILS(MPI_ERR_RMA_SYNC, MPI_Get(got, 1, MPI_INT, AT(*w, right, 0), 1, MPI_INT, w->win));
    FAILS(MPI_ERR_RMA_SYNC, MPI_Win_lock_all(0, w->win));
    FAILS(MPI_ERR_RMA_SYNC, MPI_Win_fence(0, w->win));
    FAILS(MPI_ERR_RMA_SYNC, MPI_Win_free(&w->win));
    OK(MPI_Win_unlock(world_rank, w->win));

    OK(MPI_Win_fence(MPI_MODE_NOSUCCEED, w->win));
    FAILS(MPI_ERR_RMA_SYNC, MPI_Accumulate(ones, 1, MPI_INT, AT(*w, right, 0), 1, MPI_INT, MPI_SUM, w->win));
}

static void after_detaching(struct window *w) {
    OK(MPI_Win_detach(w->win, w->base));
    OK(MPI_Win_fence(0, w->win));
    OK(MPI_Put(ones, 1, MPI_INT, AT(*w, right, 0), 1, MPI_INT, w->win));
    FAILS(MPI_ERR_RMA_RANGE, MPI_Win_fence(0, w->win));
}

int main(void) {
    start();
    right = (world_rank + 1) % world_size;
    for (int i = 0; i <= INTS; i++)
        ones[i] = 1, got[i] = UNTOUCHED;
    EACH_FLAVOR(flavor) {
        struct window w = open_window(flavor, INTS * sizeof(int), sizeof(int));
        outside_the_window(&w);
        outside_an_epoch(&w);
        if (flavor == DYNAMIC)
            after_detaching(&w);
        MPI_Barrier(MPI_COMM_WORLD);
        for (int i = 0; i < INTS; i++)
            CHECK(((int *)w.base)[i] == 0 && got[i] == UNTOUCHED);
        close_window(&w);
    }

    MPI_Win win;
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    MPI_Aint bytes = world_rank == world_size - 1 ? (MPI_Aint)1 << 60 : 8;
    FAILS(MPI_ERR_NO_MEM, MPI_Win_allocate(bytes, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &(void *){0}, &win));
    return finish();
}
