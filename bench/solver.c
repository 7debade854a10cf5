/* Times a step of the conjugate-gradient example, on any MPI library. Sizes are the sides of the square. */
#define main example
#include "../examples/conjugate_gradient.c"
#undef main

#include "cells.h"

static double *truth, *b, *x;
static int steps;

static void solve_afresh(void) {
    memset(x, 0, points * sizeof *x);
    apply(truth, b);
    steps = solve(x, b);
}

int main(int argc, char **argv) {
    int size;
    begin(&argc, &argv);
    MPI_Comm_size(WORLD, &size);
    above = rank > 0 ? rank - 1 : MPI_PROC_NULL;
    below = rank + 1 < size ? rank + 1 : MPI_PROC_NULL;
    for (side = 16; side <= 256; side *= 4) {
        long first = side * rank / size * side;
        points = side * (rank + 1) / size * side - first;
        truth = new_strip(), b = new_strip(), x = new_strip();
        for (long at = 0; at < points; at++) truth[at] = (first + at) * (first + at) % 101 / 100.0;
        solve_afresh();
        cell("step", side, solve_afresh, steps);
        for (long at = 0; at < points; at++) require(fabs(x[at] - truth[at]) < 1e-6, "the solution");
        free(truth - side), free(b - side), free(x - side);
    }
    MPI_Finalize();
    return 0;
}
