//! Jobs under resource limits.
