//! Rankwise's C layer, generic over the ABI.
