"""Finds the centres of clusters of points that are spread over the ranks, with mpi4py, and checks them.

    LD_LIBRARY_PATH=PREFIX/lib mpiexec -n 4 python3 k_means.py
"""

import math
import random
from array import array

from mpi4py import MPI  # type: ignore[import-not-found, unused-ignore]

Point = tuple[float, float]
TRUTH: list[Point] = [(-4.0, 0.0), (0.0, 5.0), (4.0, -1.0)]
POINTS_A_RANK = 6000


def improve(points: list[Point], centres: list[Point]) -> list[Point]:
    """Moves each centre to the mean of all ranks' points that are nearest to it."""
    sums = array("d", [0.0] * 3 * len(centres))
    for point in points:
        _, nearest = min((math.dist(point, centre), index) for index, centre in enumerate(centres))
        for at, value in enumerate((*point, 1.0), 3 * nearest):
            sums[at] += value
    MPI.COMM_WORLD.Allreduce(MPI.IN_PLACE, sums, MPI.SUM)
    return [(x / count, y / count) for x, y, count in zip(sums[0::3], sums[1::3], sums[2::3], strict=True)]


def main() -> None:
    world = MPI.COMM_WORLD
    scatter = random.Random(world.rank).gauss
    points = [(scatter(x, 0.7), scatter(y, 0.7)) for x, y in TRUTH * (POINTS_A_RANK // len(TRUTH))]

    centres: list[Point] = world.bcast([(-1.0, 0.0), (0.0, 1.0), (1.0, 0.0)] if world.rank == 0 else None)
    steps = 1
    while (better := improve(points, centres)) != centres:
        centres, steps = better, steps + 1

    error = max(map(math.dist, centres, TRUTH))
    if not error < 0.1:
        raise SystemExit(f"the centres are off by {error}")
    if world.rank == 0:
        print(f"found {len(centres)} centres on {world.size} ranks in {steps} steps, to within {error:.3f}")


if __name__ == "__main__":
    main()
