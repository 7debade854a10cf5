//! Rankwise's process management clients and server.
