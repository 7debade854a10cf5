//! The types of handles in `mpi_f08`, and their comparisons.

pub(super) const HANDLES: [&str; 12] = [
    "MPI_Comm",
    "MPI_Datatype",
    "MPI_Errhandler",
    "MPI_File",
    "MPI_Group",
    "MPI_Info",
    "MPI_Message",
    "MPI_Op",
    "MPI_Request",
    "MPI_Session",
    "MPI_Win",
    "MPIX_Stream",
];

/// Each operator, and what the names of its functions call it.
const OPERATORS: [(&str, &str); 2] = [("==", "eq"), ("/=", "neq")];

/// The functions that compare two handles, and a handle with an integer either way round. Programs import these names.
fn functions(handle: &str, word: &str) -> [(String, [bool; 2]); 3] {
    [
        (format!("{handle}_{word}"), [true, true]),
        (format!("{handle}_f08_{word}_f"), [true, false]),
        (format!("{handle}_f_{word}_f08"), [false, true]),
    ]
}

/// The handles and the status.
pub(super) fn types() -> String {
    let handles = HANDLES.map(|handle| (handle, "MPI_VAL"));
    let status = ("MPI_Status", "count_lo, count_hi_and_cancelled, MPI_SOURCE, MPI_TAG, MPI_ERROR");
    let define = |(name, members)| format!("type, bind(C) :: {name}\n  integer(c_int) :: {members}\nend type\n");
    handles.into_iter().chain([status]).map(define).collect()
}

pub(super) fn operators() -> String {
    let interface = |(operator, word)| {
        let names = HANDLES.into_iter().flat_map(|handle| functions(handle, word));
        let lines: String = names.map(|(name, _)| format!("  module procedure {name}\n")).collect();
        format!("interface operator({operator})\n{lines}end interface\n")
    };
    OPERATORS.map(interface).concat()
}

pub(super) fn comparisons() -> String {
    let mut text = String::new();
    for (handle, (operator, word)) in HANDLES.into_iter().flat_map(|handle| OPERATORS.map(|it| (handle, it))) {
        for (name, are_handles) in functions(handle, word) {
            let [(left_type, left), (right_type, right)] = are_handles.map(|is_handle| {
                if is_handle { (format!("type({handle})"), "%MPI_VAL") } else { ("integer".into(), "") }
            });
            text += &format!(
                "elemental logical function {name}(a, b)\n  {left_type}, intent(in) :: a\n  {right_type}, intent(in) :: b\n  \
                 {name} = a{left} {operator} b{right}\nend function\n"
            );
        }
    }
    text
}
