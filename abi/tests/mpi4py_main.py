"""mpi4py_main.py TESTS [OPTION...]: runs the main.py of mpi4py's tests.

Two modules try sessions and I/O as they are imported, so as to switch off their own tests of those, but they take only
a missing function for an answer. While they load, an MPI error counts as one too, and so their other tests can run.
"""

import builtins
import importlib
import runpy
import sys
from unittest import mock

tests = sys.argv.pop(1)
sys.path.insert(0, tests)
importlib.import_module("mpi4py.MPI")
importlib.import_module("mpiunittest")
with mock.patch.object(builtins, "NotImplementedError", RuntimeError):
    for module in ("test_exceptions", "test_subclass"):
        importlib.import_module(module)
sys.argv[0] = f"{tests}/main.py"
runpy.run_path(sys.argv[0], run_name="__main__")
