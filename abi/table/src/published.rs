//! The generated files that are checked in: the header, and the manual's list of functions.

use std::path::{Path, PathBuf};
use std::{fs, io};

use crate::Column;
use crate::constants::{self, Constant};
use crate::functions::{self, Function, Parameter};

const WIDTH: usize = 120;
const LIST_HEADER: &str = "| Area | Functions, without `MPI_` |\n|---|---|\n";

/// The name of every function, with its `MPI_` prefix.
pub fn function_names() -> Vec<String> {
    let functions = functions::sections().into_iter().flat_map(|section| section.rows).flatten();
    functions.map(|function| format!("MPI_{}", function.name)).collect()
}

/// The path of each checked-in file, and what it should hold.
pub fn published_files() -> io::Result<[(PathBuf, String); 2]> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let manual_path = root.join("docs/c.md");
    let manual = with_function_list(&fs::read_to_string(&manual_path)?)
        .ok_or_else(|| io::Error::other(format!("docs/c.md needs a table that begins:\n{LIST_HEADER}")))?;
    Ok([(root.join("abi/include/mpi.h"), header(Column::Mpich)), (manual_path, manual)])
}

fn with_function_list(manual: &str) -> Option<String> {
    let (before, rest) = manual.split_once(LIST_HEADER)?;
    let after: String = rest.split_inclusive('\n').skip_while(|line| line.starts_with('|')).collect();
    let mut list = String::new();
    for section in functions::sections() {
        let names: Vec<_> = section.rows.iter().flatten().map(|function| format!("`{}`", function.name)).collect();
        list += &format!("| {} | {} |\n", section.title, names.join(", "));
    }
    Some(format!("{before}{LIST_HEADER}{list}{after}"))
}

fn header(column: Column) -> String {
    let (abi, types) = match column {
        Column::Mpich => ("MPICH's ABI", include_str!("../data/mpich.h")),
    };
    let mut body = format!("{types}\n{}", include_str!("../data/callbacks.h"));
    for (title, constants) in constants::sections(column) {
        body += &format!("\n/* {title} */\n");
        body.extend(constants.iter().map(definition));
    }
    for (prefix, note) in [("MPI", ""), ("PMPI", ", for profilers")] {
        for section in functions::sections() {
            body += &format!("\n/* {}{note} */\n", section.title);
            body.extend(section.rows.iter().flatten().map(|function| prototype(prefix, function)));
        }
    }
    let version = env!("CARGO_PKG_VERSION");
    format!(
        r#"/* Rankwise's C interface, with {abi}.
 * Generated from abi/table/data by `cargo run -p rankwise-abi-table`; do not edit. */

#ifndef MPI_INCLUDED
#define MPI_INCLUDED

#include <stdint.h>

#define RANKWISE_VERSION "{version}"

#ifdef __cplusplus
extern "C" {{
#endif

{body}
#ifdef __cplusplus
}}
#endif

#endif
"#
    )
}

fn definition(Constant { name, c_type, value }: &Constant) -> String {
    match c_type.as_str() {
        "int" if value.starts_with('-') => format!("#define {name} ({value})\n"),
        "int" => format!("#define {name} {value}\n"),
        _ => format!("#define {name} (({}){value})\n", c_type.replacen('*', " *", 1)),
    }
}

fn declaration(parameter: &Parameter) -> &str {
    match &*parameter.declaration {
        // GCC warns that `MPI_STATUSES_IGNORE` is too small for an array, but not for a pointer.
        "MPI_Status statuses[]" => "MPI_Status *statuses",
        other => other,
    }
}

fn prototype(prefix: &str, function: &Function) -> String {
    let mut parameters: Vec<&str> = function.parameters.iter().map(declaration).collect();
    parameters.extend(function.is_variadic.then_some("..."));
    let (first, rest) = parameters.split_first().unwrap_or((&"void", &[]));
    let mut text = format!("{} {prefix}_{}({first}", function.returns, function.name);
    for parameter in rest {
        let column = text.rsplit('\n').next().map_or(0, str::len);
        text += if column + parameter.len() + ", );".len() > WIDTH { ",\n    " } else { ", " };
        text += parameter;
    }
    text + ");\n"
}
