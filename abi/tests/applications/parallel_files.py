"""Writes or reads one array through HDF5, netCDF-4 and PnetCDF, or checks the files with serial readers.

    parallel_files.py write|read|check
"""

import sys
from typing import Any

import numpy  # type: ignore[import-not-found]

WHOLE = numpy.arange(6 * 70 * 90, dtype=float).reshape(6, 70, 90)
# The second goes through PnetCDF.
FORMATS: dict[str, Any] = {"hdf5.nc": "NETCDF4", "classic.nc": "NETCDF3_64BIT_OFFSET"}


def check() -> None:
    import h5py  # type: ignore[import-not-found]
    from scipy.io import netcdf_file  # type: ignore[import-untyped]

    for name in ("array.h5", "hdf5.nc"):
        with h5py.File(name, "r") as file:
            assert numpy.array_equal(file["field"], WHOLE)
            assert name != "array.h5" or numpy.array_equal(file["compressed"], WHOLE)
    with netcdf_file("classic.nc", mmap=False) as classic:
        assert numpy.array_equal(classic.variables["field"][:], WHOLE)
    print("rank 0 of 1 passed")


def in_parallel(is_write: bool) -> None:
    import h5py
    from mpi4py import MPI  # type: ignore[import-not-found]
    from netCDF4 import Dataset  # type: ignore[import-not-found]

    world = MPI.COMM_WORLD
    assert MPI.Get_library_version().startswith("Rankwise")
    length = WHOLE.shape[2 if is_write else 1]
    share = slice(length * world.rank // world.size, length * (world.rank + 1) // world.size)
    own = numpy.s_[:, :, share] if is_write else numpy.s_[:, share, :]

    def access(variable: Any) -> None:
        if is_write:
            variable[own] = WHOLE[own]
        else:
            assert numpy.array_equal(variable[own], WHOLE[own])

    with h5py.File("array.h5", "w" if is_write else "r", driver="mpio", comm=world) as file:
        if is_write:
            file.create_dataset("field", WHOLE.shape, float)
            file.create_dataset("compressed", WHOLE.shape, float, chunks=(2, 16, 20), compression="gzip")
        for dataset in file.values():
            with dataset.collective:
                access(dataset)
    for name, kind in FORMATS.items():
        with Dataset(name, "w" if is_write else "r", format=kind, parallel=True, comm=world) as netcdf:
            if is_write:
                sizes = zip("tyx", (None, *WHOLE.shape[1:]))
                netcdf.createVariable("field", "f8", [netcdf.createDimension(axis, size) for axis, size in sizes])
            netcdf["field"].set_collective(True)
            access(netcdf["field"])
    print(f"rank {world.rank} of {world.size} passed")


if sys.argv[1] == "check":
    check()
else:
    in_parallel(sys.argv[1] == "write")
