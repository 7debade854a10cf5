//! The generated files that are checked in: the headers, and the manual's list of functions.

use std::path::{Path, PathBuf};
use std::{fs, io};

use crate::Column;
use crate::constants::{self, Constant};
use crate::functions::{self, Function, Section, Width};

const WIDTH: usize = 120;
const LIST_HEADER: &str = "| Area | Functions, without `MPI_` |\n|---|---|\n";

/// The name of every function that an ABI's header declares, but for the `PMPI_` names that profilers call.
pub fn function_names(column: Column) -> Vec<String> {
    let functions = functions::declared_sections(column).into_iter().flat_map(|section| section.functions);
    functions.flat_map(|function| function.widths()).map(|(_, name)| name).collect()
}

/// The path of each checked-in file, and what it should hold.
pub fn published_files() -> io::Result<[(PathBuf, String); 3]> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let manual_path = root.join("docs/c.md");
    let manual = with_function_list(&fs::read_to_string(&manual_path)?)
        .ok_or_else(|| io::Error::other(format!("docs/c.md needs a table that begins:\n{LIST_HEADER}")))?;
    Ok([
        (root.join("abi/include/mpi.h"), header(Column::Mpich)),
        (root.join("abi/include/mpi_abi.h"), header(Column::Standard)),
        (manual_path, manual),
    ])
}

fn with_function_list(manual: &str) -> Option<String> {
    let (before, rest) = manual.split_once(LIST_HEADER)?;
    let after: String = rest.split_inclusive('\n').skip_while(|line| line.starts_with('|')).collect();
    let mut list = String::new();
    for section in functions::declared_sections(Column::Mpich).into_iter().filter(Section::is_supported) {
        let names = section.functions.iter().map(|function| format!("`{}`", function.name.trim_start_matches("MPI_")));
        list += &format!("| {} | {} |\n", section.title, names.collect::<Vec<_>>().join(", "));
    }
    Some(format!("{before}{LIST_HEADER}{list}{after}"))
}

fn header(column: Column) -> String {
    let (abi, types, opening) = match column {
        Column::Mpich => (
            "MPICH's ABI, or with the standard ABI if MPI_ABI is defined",
            include_str!("../data/mpich.h"),
            "#ifdef MPI_ABI\n#include \"mpi_abi.h\"\n#elif !defined(MPI_INCLUDED)\n#define MPI_INCLUDED",
        ),
        Column::Standard => {
            ("the standard ABI", include_str!("../data/standard.h"), "#ifndef MPI_H_ABI\n#define MPI_H_ABI")
        }
    };
    let mut body = format!("{types}\n{}", include_str!("../data/callbacks.h"));
    for (title, constants) in constants::sections() {
        let definitions: String = constants.iter().filter_map(|constant| definition(constant, column)).collect();
        if !definitions.is_empty() {
            body += &format!("\n/* {title} */\n{definitions}");
        }
    }
    for (prefix, audience) in [("", ""), ("P", ", for profilers")] {
        for section in functions::declared_sections(column) {
            let support = if section.is_supported() { "" } else { " (not supported)" };
            body += &format!("\n/* {}{audience}{support} */\n", section.title);
            for function in &section.functions {
                body.extend(
                    function.widths().map(|(width, name)| prototype(&(prefix.to_owned() + &name), function, width)),
                );
            }
        }
    }
    let version = env!("CARGO_PKG_VERSION");
    format!(
        r#"/* Rankwise's C interface, with {abi}.
 * Generated from abi/table/data by `cargo run -p rankwise-abi-table`; do not edit. */

{opening}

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

fn definition(constant: &Constant, column: Column) -> Option<String> {
    let (Constant { name, c_type, .. }, value) = (constant, constant.value(column)?);
    Some(match c_type.as_str() {
        "int" if value.starts_with('-') => format!("#define {name} ({value})\n"),
        "int" => format!("#define {name} {value}\n"),
        _ => format!("#define {name} (({}){value})\n", c_type.replacen('*', " *", 1)),
    })
}

fn prototype(name: &str, function: &Function, width: Width) -> String {
    let mut parameters = function.parameters.iter().map(|parameter| parameter.declaration(width));
    let first = parameters.next().unwrap_or("void".into());
    let mut text = format!("{} {name}({first}", function.returns.as_deref().unwrap_or("int"));
    for parameter in parameters.chain(function.is_variadic.then(|| "...".into())) {
        let column = text.rsplit('\n').next().map_or(0, str::len);
        text += if column + parameter.len() + ", );".len() > WIDTH { ",\n    " } else { ", " };
        text += &parameter;
    }
    text + ");\n"
}
