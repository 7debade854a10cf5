//! The named constants. The text for `mpif.h` is valid in fixed and in free form: statements lie in columns 7 to 72, and none
//! is continued.

use super::Module;
use super::handles::HANDLES;
use crate::Column;
use crate::constants::{self, Constant};

/// Those that C does not have.
const OWN: [(&str, i64); 8] = [
    ("MPI_INTEGER_KIND", 4),
    ("MPI_ADDRESS_KIND", 8),
    ("MPI_COUNT_KIND", 8),
    ("MPI_OFFSET_KIND", 8),
    ("MPI_STATUS_SIZE", 5),
    ("MPI_SOURCE", 3),
    ("MPI_TAG", 4),
    ("MPI_ERROR", 5),
];

/// The value in Fortran, unless the constant is C's alone or is known by its address.
fn value(section: &str, constant: &Constant) -> Option<i64> {
    let Constant { name, c_type, .. } = constant;
    let is_number = matches!(&**c_type, "int" | "MPI_Offset") || HANDLES.contains(&&**c_type);
    let text = constant.value(Column::Mpich).filter(|_| is_number)?;
    let value: i64 = match text.strip_prefix("0x") {
        Some(digits) => u32::from_str_radix(digits, 16).ok()?.cast_signed().into(),
        None => text.parse().ok()?,
    };
    match section {
        _ if ["MPI_T_", "MPI_F_", "MPIR_"].iter().any(|prefix| name.starts_with(prefix)) => None,
        // A string has no terminator.
        "Limits" if name.starts_with("MPI_MAX_") => Some(value - 1),
        "Attribute keys" if name != "MPI_KEYVAL_INVALID" => Some(value + 1),
        _ => Some(value),
    }
}

pub(super) fn declarations(module: Module) -> String {
    let own = OWN.map(|(name, value)| (name.to_owned(), "int".to_owned(), value));
    let shared = constants::sections().into_iter().flat_map(|(section, constants)| {
        constants.into_iter().filter_map(move |it| value(section, &it).map(|value| (it.name, it.c_type, value)))
    });
    let declare = |(name, c_type, value): (String, String, i64)| match (module, &*c_type) {
        (Module::F08, "int") => format!("integer, parameter :: {name} = {value}\n"),
        (Module::F08, "MPI_Offset") => format!("integer(MPI_OFFSET_KIND), parameter :: {name} = {value}\n"),
        (Module::F08, _) => format!("type({c_type}), parameter :: {name} = {c_type}({value})\n"),
        (Module::Mpi, _) => {
            let kind = if c_type == "MPI_Offset" { "(KIND=MPI_OFFSET_KIND)" } else { "" };
            format!("      INTEGER{kind} {name}\n      PARAMETER ({name}={value})\n")
        }
    };
    let text: String = own.into_iter().chain(shared).map(declare).collect();
    if module == Module::Mpi { text + include_str!("../../data/mpif_variables.h") } else { text }
}

pub(super) fn mpif_h() -> String {
    declarations(Module::Mpi) + include_str!("../../data/mpif_functions.h")
}
