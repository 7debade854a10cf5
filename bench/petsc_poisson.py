"""Solves Poisson's equation on small squares by PETSc's conjugate gradients, and prints the microseconds of a solve, for compare."""

import ctypes
import importlib
import statistics
import time

# Only the Python that runs this has the module, so the linters must not look for it.
PETSc = importlib.import_module("petsc4py.PETSc")


def microseconds(side: int) -> float:
    matrix = PETSc.Mat().createAIJ([side * side] * 2, nnz=(5, 5))
    for row in range(*matrix.getOwnershipRange()):
        matrix.setValue(row, row, 4.0)
        y, x = divmod(row, side)
        for step, is_inside in ((-1, x > 0), (1, x < side - 1), (-side, y > 0), (side, y < side - 1)):
            if is_inside:
                matrix.setValue(row, row + step, -1.0)
    matrix.assemble()
    solution, right_side = matrix.createVecs()
    right_side.set(1.0)
    solver = PETSc.KSP().create()
    solver.setOperators(matrix)
    solver.setType("cg")
    solver.getPC().setType("jacobi")
    times = []
    for _ in range(300):
        start = time.perf_counter()
        solver.solve(right_side, solution)
        times.append(time.perf_counter() - start)
        assert solver.getConvergedReason() > 0
    return statistics.median(times) * 1e6


banner = ctypes.create_string_buffer(8192)
ctypes.CDLL(None).MPI_Get_library_version(banner, ctypes.byref(ctypes.c_int()))
PETSc.Sys.Print("#", banner.value.decode().splitlines()[0])
for points in (32, 64):
    PETSc.Sys.Print("petsc_solve", points * points, microseconds(points))
