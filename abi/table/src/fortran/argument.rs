//! What a C parameter is in Fortran. Its type tells most, and the standard's name for it the rest.

use super::handles::HANDLES;
use crate::functions::{Function, Parameter, Passing, Width};

const LOGICALS: [&str; 11] = [
    "commute",
    "flag",
    "high",
    "is_set",
    "is_supported",
    "logical_false",
    "logical_true",
    "periods",
    "remain_dims",
    "reorder",
    "weighted",
];

#[derive(Clone, PartialEq)]
pub(super) enum Kind {
    /// An integer of this `MPI_..._KIND`.
    Integer(&'static str),
    /// An `MPI_Aint` that is a default integer in Fortran.
    Narrow,
    Logical,
    /// A position in an array of requests, which counts from 1.
    Index,
    /// The length of a string, which counts no terminator.
    Length,
    /// A handle of this type, which has the same value in C unless it is a file.
    Handle(String),
    /// A status in the module's own form.
    Status,
    /// A status that is a `type(MPI_Status)` in both modules.
    TypedStatus,
    /// A buffer of any type.
    Choice,
    /// The same, of which only the address matters.
    Location,
    /// The address that a call returns.
    Address,
    /// The same, but `mpif.h` and `mpi` give a buffer, and nothing is stored.
    Detached,
    /// An attribute's value, of this `MPI_..._KIND`.
    Attribute(&'static str),
    /// The `extra_state` of callbacks, likewise.
    State(&'static str),
    String,
    /// An array of strings with this many dimensions.
    Strings(usize),
    /// A procedure of this abstract interface.
    Callback(String),
    /// `argc` and `argv`, which Fortran does not pass.
    Absent,
}

pub(super) struct Argument {
    pub(super) name: String,
    pub(super) kind: Kind,
    /// Whether C takes it by value.
    pub(super) is_value: bool,
    pub(super) is_array: bool,
    /// Whether the call leaves it as it is.
    pub(super) is_input: bool,
}

impl Argument {
    /// There is none if Fortran has no such type.
    pub(super) fn new(function: &Function, parameter: &Parameter, width: Width) -> Option<Self> {
        let (name, base) = (parameter.name.as_str(), parameter.base(width));
        let pointer_sized = if function.is_mpi_1 { "INTEGER" } else { "ADDRESS" };
        let kind = match (base, name) {
            (_, "argc" | "argv") if !parameter.is_used => Kind::Absent,
            _ if LOGICALS.contains(&name) => Kind::Logical,
            ("int", "index") if parameter.passing == Passing::Pointer => Kind::Index,
            ("int", "array_of_indices") => Kind::Index,
            ("int", "buflen" | "pset_len") => Kind::Length,
            ("int" | "int[3]" | "MPI_Fint", _) => Kind::Integer("INTEGER"),
            ("MPI_Aint", _) if function.is_mpi_1 => Kind::Narrow,
            ("MPI_Aint", _) => Kind::Integer("ADDRESS"),
            ("MPI_Count", _) => Kind::Integer("COUNT"),
            ("MPI_Offset", _) => Kind::Integer("OFFSET"),
            (_, "c_status") => return None,
            ("MPI_Status", _) => Kind::Status,
            ("MPI_F08_status", _) => Kind::TypedStatus,
            ("void", "location") => Kind::Location,
            ("void", "baseptr") => Kind::Address,
            ("void", "buffer_addr") => Kind::Detached,
            ("void", "attribute_val") => Kind::Attribute(pointer_sized),
            ("void", "extra_state") => function.by_hand.as_ref().map(|_| Kind::State(pointer_sized))?,
            ("void", _) => Kind::Choice,
            ("char", _) if parameter.passing == Passing::Array && parameter.stars > 0 => Kind::Strings(parameter.stars),
            ("char", _) => Kind::String,
            _ if HANDLES.contains(&base) => Kind::Handle(base.into()),
            _ if base.starts_with("MPI_") && base.contains("_function") => Kind::Callback(base.into()),
            _ => return None,
        };
        let is_value = parameter.passing == Passing::Value;
        // C's prototypes for these lack a `const`.
        let is_read = matches!(kind, Kind::State(_) | Kind::Strings(_))
            || matches!(kind, Kind::Attribute(_)) && function.implementation.contains("_set_")
            || function.name.starts_with("MPI_Abi_set")
            || function.name == "MPI_Cancel"
            || base == "int[3]"
            || function.is_mpi_1 && parameter.passing == Passing::Array;
        let is_array = parameter.passing == Passing::Array && !matches!(kind, Kind::String | Kind::TypedStatus);
        Some(Self { name: name.into(), kind, is_value, is_array, is_input: is_value || parameter.is_const || is_read })
    }
}
