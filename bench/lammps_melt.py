"""Melts 256 Lennard-Jones atoms in PyPI's LAMMPS, and prints the microseconds of a step in its Comm timer and in all, for compare."""

import ctypes
import importlib
import re
import tempfile
from pathlib import Path

STEPS = 10_000
INPUT = """
units lj
lattice fcc 0.8442
region box block 0 4 0 4 0 4
create_box 1 box
create_atoms 1 box
mass 1 1.0
velocity all create 1.44 87287 loop geom
pair_style lj/cut 2.5
pair_coeff 1 1 1.0 1.0 2.5
neighbor 0.3 bin
neigh_modify delay 0 every 20 check no
fix 1 all nve
run 1000
"""

# Only the Python that runs this has the module, so the linters must not look for it.
simulation = importlib.import_module("lammps").lammps(cmdargs=["-screen", "none", "-log", "none"])
simulation.commands_string(INPUT)
with tempfile.TemporaryDirectory() as folder:
    log = Path(folder, "log")
    simulation.commands_list([f"log '{log}'", f"run {STEPS}", "log none"])
    if simulation.extract_setting("world_rank") == 0:
        banner = ctypes.create_string_buffer(8192)
        ctypes.CDLL(None).MPI_Get_library_version(banner, ctypes.byref(ctypes.c_int()))
        print("#", banner.value.decode().splitlines()[0])
        # The timer's second column is the mean over the ranks.
        for name, pattern in (("lammps_comm", r"Comm +\|[^|]+\| (\S+)"), ("lammps_step", r"Loop time of (\S+)")):
            (seconds,) = re.findall(pattern, log.read_text())
            print(name, simulation.get_natoms(), float(seconds) / STEPS * 1e6)
simulation.finalize()
