//! Rankwise.
