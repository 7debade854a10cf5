//! The table of Rankwise's C and Fortran interfaces, and everything that is made from it.
//!
//! `data/functions.txt` and `data/constants.txt` are the table. The build scripts of the C layer turn it into Rust,
//! and `cargo run -p rankwise-abi-table` turns it into the files that are checked in. Given a folder, that command
//! writes the Fortran sources there instead.

mod constants;
mod fortran;
mod functions;
mod profile;
mod published;
mod rust;

pub use fortran::{fortran_files, fortran_wrappers};
pub use published::{function_names, published_files};
pub use rust::{build_library, constants_trait};

/// An ABI that has a column of values in the table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Column {
    /// MPICH's ABI.
    Mpich,
    /// The standard ABI of MPI 5.0.
    Standard,
}

/// Splits a table into its bracketed headings, each with its rows. An indented line continues a row.
fn sections(table: &'static str) -> Vec<(&'static str, Vec<String>)> {
    let mut sections: Vec<(&str, Vec<String>)> = Vec::new();
    for line in table.lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
        if let Some(heading) = line.strip_prefix('[') {
            sections.push((heading.trim_end_matches(']'), Vec::new()));
            continue;
        }
        let (_, rows) = sections.last_mut().expect("a table begins with a heading");
        match rows.last_mut() {
            Some(row) if line.starts_with(' ') => row.push_str(line),
            _ => rows.push(line.into()),
        }
    }
    sections
}
