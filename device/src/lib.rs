//! Rankwise's device layer.
