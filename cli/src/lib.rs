//! The rankwise command.
