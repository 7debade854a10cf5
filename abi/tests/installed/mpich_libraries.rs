//! MPICH's own C++ and Fortran libraries, running on this `libmpi.so.12`.
