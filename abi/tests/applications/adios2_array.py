"""Writes a block-distributed array with ADIOS2, and reads other ranks' blocks back."""

import numpy  # type: ignore[import-not-found]
from adios2 import Stream  # type: ignore[import-not-found]
from mpi4py import MPI  # type: ignore[import-not-found]

world = MPI.COMM_WORLD
assert MPI.Get_library_version().startswith("Rankwise")
BLOCK, STEPS = 10_000, 3
whole = numpy.arange(BLOCK * world.size, dtype=float)
own = slice(BLOCK * world.rank, BLOCK * (world.rank + 1))

with Stream("array.bp", "w", world) as stream:
    for _ in stream.steps(STEPS):
        stream.write("field", whole[own] + stream.current_step(), [whole.size], [own.start], [BLOCK])
with Stream("array.bp", "r", world) as stream:
    steps = [stream.read("field") for _ in stream.steps()]
assert numpy.array_equal(steps, [whole + step for step in range(STEPS)])
print(f"rank {world.rank} of {world.size} passed")
