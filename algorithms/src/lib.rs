//! Rankwise's generic collective algorithms.
