/* Solves Poisson's equation on a square by conjugate gradients, on any MPI library. Each rank has a strip of rows, and
 * trades its edges with its neighbours at every step. The right-hand side is made from a known solution, which checks
 * the answer.
 *
 *   conjugate_gradient [SIDE]
 */

#include <math.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

static long side, points;
static int above, below;

/* This rank's rows, zeroed, with a spare row before and after them. Off the square those stay zero. */
static double *new_strip(void)
{
    double *rows = calloc(points + 2 * side, sizeof *rows);
    if (!rows)
        MPI_Abort(MPI_COMM_WORLD, 1);
    return rows + side;
}

/* product = A x, where A is the five-point Laplacian. */
static void apply(double *x, double *product)
{
    MPI_Request halo[4];
    MPI_Status statuses[4];
    MPI_Irecv(x - side, side, MPI_DOUBLE, above, 0, MPI_COMM_WORLD, &halo[0]);
    MPI_Irecv(x + points, side, MPI_DOUBLE, below, 0, MPI_COMM_WORLD, &halo[1]);
    MPI_Isend(x, side, MPI_DOUBLE, above, 0, MPI_COMM_WORLD, &halo[2]);
    MPI_Isend(x + points - side, side, MPI_DOUBLE, below, 0, MPI_COMM_WORLD, &halo[3]);
    MPI_Waitall(4, halo, statuses);

    for (long row = 0; row < points; row += side) {
        for (long at = row; at < row + side; at++) {
            double left = at > row ? x[at - 1] : 0, right = at + 1 < row + side ? x[at + 1] : 0;
            product[at] = 4 * x[at] - left - right - x[at - side] - x[at + side];
        }
    }
}

static double dot(const double *a, const double *b)
{
    double sum = 0;
    for (long at = 0; at < points; at++)
        sum += a[at] * b[at];
    MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    return sum;
}

/* Solves A x = residual from x = 0, and returns the number of steps that it took. */
static int solve(double *x, double *residual)
{
    double *direction = new_strip(), *product = new_strip();
    double square = dot(residual, residual), goal = square * 1e-24, turn = 0;
    int steps = 0;
    for (; square > goal && steps < 20 * side; steps++) {
        for (long at = 0; at < points; at++)
            direction[at] = residual[at] + turn * direction[at];
        apply(direction, product);
        double stride = square / dot(direction, product);
        for (long at = 0; at < points; at++) {
            x[at] += stride * direction[at];
            residual[at] -= stride * product[at];
        }
        double next = dot(residual, residual);
        turn = next / square;
        square = next;
    }
    free(direction - side);
    free(product - side);
    return steps;
}

int main(int argc, char **argv)
{
    int rank, size;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    side = argc > 1 ? atoi(argv[1]) : 256;
    if (side < size) {
        if (rank == 0)
            fprintf(stderr, "each rank needs a row; give a side of at least %d\n", size);
        MPI_Finalize();
        return 2;
    }
    above = rank > 0 ? rank - 1 : MPI_PROC_NULL;
    below = rank + 1 < size ? rank + 1 : MPI_PROC_NULL;
    long first = side * rank / size * side;
    points = side * (rank + 1) / size * side - first;

    double *truth = new_strip(), *b = new_strip(), *x = new_strip();
    for (long at = 0; at < points; at++)
        truth[at] = (first + at) * (first + at) % 101 / 100.0;
    apply(truth, b);

    MPI_Barrier(MPI_COMM_WORLD);
    double start = MPI_Wtime();
    int steps = solve(x, b);
    double worst[2] = {0, MPI_Wtime() - start};

    for (long at = 0; at < points; at++) {
        double error = isnan(x[at]) ? INFINITY : fabs(x[at] - truth[at]);
        worst[0] = error > worst[0] ? error : worst[0];
    }
    MPI_Allreduce(MPI_IN_PLACE, worst, 2, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    int solved = worst[0] < 1e-6;
    if (rank == 0)
        printf("%s %ld x %ld on %d ranks in %d steps and %.4f s, to within %.1e\n", solved ? "solved" : "FAILED", side,
               side, size, steps, worst[1], worst[0]);
    MPI_Finalize();
    return !solved;
}
