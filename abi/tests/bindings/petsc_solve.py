"""Solves a tridiagonal system with MUMPS, which calls MPI from Fortran, and checks the solution."""

import ctypes
import importlib

# Only the Python that runs this has the module, so the linters must not look for it.
PETSc = importlib.import_module("petsc4py.PETSc")

SIZE = 60


def library_version() -> str:
    """That of the MPI library to which PETSc's own calls are bound."""
    petsc, text = ctypes.CDLL(PETSc.__file__), ctypes.create_string_buffer(8192)
    petsc.MPI_Get_library_version(text, ctypes.byref(ctypes.c_int()))
    return text.value.decode()


matrix = PETSc.Mat().createAIJ([SIZE, SIZE], nnz=3)
for row in range(*matrix.getOwnershipRange()):
    for column in range(max(row - 1, 0), min(row + 2, SIZE)):
        matrix.setValue(row, column, 2.0 if row == column else -1.0)
matrix.assemble()

expected, right_side = matrix.createVecs()
for row in range(*expected.getOwnershipRange()):
    expected.setValue(row, row + 1.0)
expected.assemble()
matrix.mult(expected, right_side)

solver = PETSc.KSP().create()
solver.setOperators(matrix)
solver.setType("preonly")
solver.getPC().setType("lu")
solver.getPC().setFactorSolverType("mumps")
solution = expected.duplicate()
solver.solve(right_side, solution)

assert solver.getConvergedReason() > 0
assert solver.getPC().getFactorMatrix().getMumpsInfog(1) == 0
assert (solution - expected).norm() < 1e-9 * expected.norm()
world = PETSc.COMM_WORLD
print(f"rank {world.getRank()} of {world.getSize()} passed on {library_version()[:8]}\n", end="")
