//! Compares the headers and the exports with the table, and with MPICH's.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use rankwise_abi_table::{Column, function_names, published_files};
use regex::Regex;
use tempfile::TempDir;

use crate::support::{command, installed, peer, stdout};

/// Constants whose value is an address in MPICH's library.
const SYMBOLS: [&str; 7] = [
    "MPI_F08_STATUSES_IGNORE",
    "MPI_F08_STATUS_IGNORE",
    "MPI_F_STATUSES_IGNORE",
    "MPI_F_STATUS_IGNORE",
    "MPI_T_PVAR_ALL_HANDLES",
    "MPI_UNWEIGHTED",
    "MPI_WEIGHTS_EMPTY",
];
/// What MPICH's C++ and Fortran libraries import or share, and the header does not declare.
const UNDECLARED: &str = "
    MPII_Comm_get_attr MPII_Comm_set_attr MPII_Type_get_attr MPII_Type_set_attr MPII_Win_get_attr MPII_Win_set_attr
    MPII_Keyval_set_proxy MPII_Section_close MPII_Section_open
    MPII_Op_set_cxx MPII_Errhandler_set_cxx MPII_Grequest_set_lang_f77
    MPIX_Delete_error_class MPIX_Delete_error_code MPIX_Delete_error_string
    PMPIX_Delete_error_class PMPIX_Delete_error_code PMPIX_Delete_error_string
    MPIR_fortran_true MPIR_fortran_false MPIR_C_MPI_UNWEIGHTED MPIR_C_MPI_WEIGHTS_EMPTY
    MPIR_F08_MPI_STATUS_IGNORE_OBJ MPIR_F08_MPI_STATUSES_IGNORE_OBJ";
/// MPICH's extensions that return no error code, and so could not say that they are not supported.
const LEFT_OUT: [&str; 1] = ["MPIX_Async_get_state"];
/// The functions of ULFM that MPICH lacks.
const ADDED: [&str; 4] = ["_ack_failed", "_iagree", "_is_revoked", "_ishrink"];
const FIELDS: [&str; 4] = ["MPI_SOURCE", "MPI_TAG", "MPI_ERROR", "MPI_internal"];

/// C++ that prints facts about a name. A mangled type spells out a whole prototype, with the tags of its structs.
const PRELUDE: &str = r#"
#include <mpi.h>
#include <cstddef>
#include <iostream>
#include <type_traits>
#include <typeinfo>
template <class T> size_t size() { if constexpr (std::is_function_v<T>) return 0; else return sizeof(T); }
template <class T> long shown(T value) { return (long)value; }
const char *shown(const char *text) { return text; }
#define TYPE(T) std::cout << #T " " << typeid(T).name() << " " << size<T>() << "\n";
#define DECLARED(x) std::cout << #x " " << typeid(decltype(+x)).name() << "\n";
#define CONSTANT(x) std::cout << #x " " << typeid(+(x)).name() << " " << shown(x) << "\n";
#define FIELD(x) std::cout << #x " " << offsetof(MPI_Status, x) << " " << offsetof(MPI_F08_status, x) << "\n";
#ifdef MPI_ABI
#define MPI_F08_status MPI_Status
#endif
"#;

fn selector(column: Column) -> &'static str {
    if column == Column::Standard { "-DMPI_ABI" } else { "-UMPI_ABI" }
}

fn captures(pattern: &str, text: &str) -> BTreeSet<String> {
    Regex::new(pattern).unwrap().captures_iter(text).map(|found| found[1].into()).collect()
}

/// Every `MPI_` or `MPIX_` constant, field and type that a header has, and apart from them its functions.
fn names(include: &Path, column: Column) -> (BTreeSet<String>, BTreeSet<String>) {
    let preprocessed =
        |flag| stdout(command("cc").args(["-E", flag, selector(column), "-I"]).arg(include).arg(include.join("mpi.h")));
    // MPICH's own profiling interface numbers the functions in an enum.
    let code = Regex::new(r"enum QMPI[^}]*}").unwrap().replace_all(&preprocessed("-P"), "").into_owned();
    let mut functions = captures(r"(?m)^\w+[ *]+(P?MPIX?_\w+)\(", &code);
    let mut others = &captures(r"\b(MPIX?_\w+)", &code) - &functions;
    others.extend(captures(r"#define (MPIX?_\w+) +\S", &preprocessed("-dM")));
    // The standard ABI has no extensions, and the tags of its structs show in the types.
    let foreign = Regex::new(r"^P?MPIX|^MPI_(ABI_[A-Z][a-z].*|T_.*_t|ABI)$").unwrap();
    let is_wanted = |name: &String| match column {
        Column::Mpich => !LEFT_OUT.contains(&name.trim_start_matches('P')),
        Column::Standard => !foreign.is_match(name),
    };
    others.retain(is_wanted);
    functions.retain(is_wanted);
    (others, functions)
}

fn facts(include: &Path, column: Column, program: &str) -> String {
    let folder = TempDir::new().unwrap();
    let (source, binary) = (folder.path().join("facts.cpp"), folder.path().join("facts"));
    fs::write(&source, program).unwrap();
    stdout(
        command("c++")
            .args(["-std=c++17", "-DMPICH_SKIP_MPICXX", selector(column), "-I"])
            .args([include, &source])
            .arg("-o")
            .arg(&binary),
    );
    stdout(&mut command(binary))
}

fn mpi_and_pmpi_names(column: Column) -> BTreeSet<String> {
    function_names(column).into_iter().flat_map(|name| [format!("P{name}"), name]).collect()
}

#[test]
fn generated_files_are_current() {
    for (path, text) in published_files().unwrap() {
        let is_current = fs::read_to_string(&path).unwrap() == text;
        assert!(is_current, "{} is stale; run `cargo run -p rankwise-abi-table`", path.display());
    }
}

fn compare_with_mpich(column: Column) {
    let (ours, theirs) = (installed("include"), peer("mpich/include"));
    let (others, mut functions) = names(&ours, column);
    let (their_others, their_functions) = names(&theirs, column);
    assert_eq!(&functions ^ &mpi_and_pmpi_names(column), BTreeSet::new(), "the header and the table differ in these");
    functions.retain(|name| !name.split_once("MPIX_Comm").is_some_and(|(_, rest)| ADDED.contains(&rest)));
    assert_eq!(&others ^ &their_others, BTreeSet::new(), "only one of the headers has these");
    assert_eq!(&functions ^ &their_functions, BTreeSet::new(), "only one of the headers declares these");

    let mut program = format!("{PRELUDE}int main() {{\n");
    for name in others.iter().chain(&functions) {
        let fact = match name.as_str() {
            name if functions.contains(name) => "DECLARED",
            name if column == Column::Mpich && (SYMBOLS.contains(&name) || name.ends_with("DUP_FN")) => "DECLARED",
            name if FIELDS.contains(&name) => "FIELD",
            name if name.contains(char::is_lowercase) => "TYPE",
            _ => "CONSTANT",
        };
        program += &format!("{fact}({name})\n");
    }
    program += "}\n";

    let (ours, theirs) = (facts(&ours, column, &program), facts(&theirs, column, &program));
    assert_eq!(ours.lines().count(), others.len() + functions.len());
    let differences: Vec<_> = ours.lines().zip(theirs.lines()).filter(|(ours, theirs)| ours != theirs).collect();
    assert_eq!(differences, []);
}

#[test]
fn every_constant_type_and_prototype_is_mpichs() {
    compare_with_mpich(Column::Mpich);
    compare_with_mpich(Column::Standard);
}

fn check_exports(column: Column, soname: &str, others: &[&str]) {
    let library = installed("lib").join(soname);
    let mut expected = mpi_and_pmpi_names(column);
    expected.extend(others.iter().map(|&name| name.into()));
    let exported = captures(r"(?m) (\S+)$", &stdout(command("nm").args(["-D", "--defined-only"]).arg(&library)));
    assert_eq!(&exported ^ &expected, BTreeSet::new());

    let details = stdout(command("readelf").args(["--dynamic", "--relocs", "--wide"]).arg(&library));
    assert!(details.contains(&format!("soname: [{soname}]")), "{details}");
    let called = &captures(r" (P?MPIX?_\w+)", &details) & &mpi_and_pmpi_names(column);
    assert_eq!(called, BTreeSet::new(), "a profiler would see the library call these");
}

#[test]
fn the_libraries_export_what_the_headers_declare() {
    let others = SYMBOLS.into_iter().chain(["MPIR_Dup_fn"]).chain(UNDECLARED.split_whitespace());
    check_exports(Column::Mpich, "libmpi.so.12", &Vec::from_iter(others));
    check_exports(Column::Standard, "libmpi_abi.so.1", &[]);
}
