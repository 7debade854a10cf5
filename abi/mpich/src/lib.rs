//! Rankwise as libmpi.so.12, with MPICH's ABI.
