"""Maps a function over workers that the script spawns itself."""

from mpi4py.futures import MPIPoolExecutor  # type: ignore[import-not-found, unused-ignore]


def square(number: int) -> int:
    return number * number


if __name__ == "__main__":
    with MPIPoolExecutor(max_workers=3) as pool:
        print(sum(pool.map(square, range(10))), "from", pool.num_workers, "workers")
