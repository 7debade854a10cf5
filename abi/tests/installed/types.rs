//! Datatypes and user operations, compared with MPICH.
