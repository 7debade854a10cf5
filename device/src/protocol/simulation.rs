//! A seeded network that drives the protocol.
