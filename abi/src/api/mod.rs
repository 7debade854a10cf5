//! The MPI functions, a module for each section of the table.
//!
//! Each is the standard's function of the same name, so its documentation says only what the standard does not.

#![allow(clippy::too_many_arguments, reason = "the standard sets the parameters")]

pub mod abi;
pub mod attributes;
pub mod buffered;
pub mod cartesian;
pub mod collectives;
pub mod communicators;
pub mod conversions;
pub mod datatypes;
pub mod dynamic;
pub mod environment;
pub mod epochs;
pub mod errors;
pub mod extensions;
pub mod file_access;
pub mod files;
pub mod graphs;
pub mod groups;
pub mod info;
pub mod language_bindings;
pub mod neighbourhood;
pub mod one_sided;
pub mod operations;
pub mod packing;
pub mod partitioned;
pub mod point_to_point;
pub mod recovery;
pub mod reductions;
pub mod requests;
pub mod sessions;
pub mod statuses;
pub mod tools;
pub mod type_constructors;
pub mod type_lookup;
pub mod unsupported;
pub mod windows;
