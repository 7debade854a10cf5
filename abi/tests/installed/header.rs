//! Compares the header and the exports with the table, and with MPICH's header.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use rankwise_abi_table::{function_names, published_files};
use regex::Regex;
use tempfile::TempDir;

use crate::support::{command, installed, peer, stdout};

/// Constants whose value is an address in the library.
const SYMBOLS: [&str; 7] = [
    "MPI_F08_STATUSES_IGNORE",
    "MPI_F08_STATUS_IGNORE",
    "MPI_F_STATUSES_IGNORE",
    "MPI_F_STATUS_IGNORE",
    "MPI_T_PVAR_ALL_HANDLES",
    "MPI_UNWEIGHTED",
    "MPI_WEIGHTS_EMPTY",
];
const FIELDS: [&str; 3] = ["MPI_SOURCE", "MPI_TAG", "MPI_ERROR"];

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
"#;

fn captures(pattern: &str, text: &str) -> BTreeSet<String> {
    Regex::new(pattern).unwrap().captures_iter(text).map(|found| found[1].into()).collect()
}

/// Every `MPI_` or `MPIX_` constant, field and type that a header has, and apart from them its functions.
fn names(include: &Path) -> (BTreeSet<String>, BTreeSet<String>) {
    let preprocessed = |flag| stdout(command("cc").args(["-E", flag, "-I"]).arg(include).arg(include.join("mpi.h")));
    // MPICH's own profiling interface numbers the functions in an enum.
    let code = Regex::new(r"enum QMPI[^}]*}").unwrap().replace_all(&preprocessed("-P"), "").into_owned();
    let functions = captures(r"(?m)^\w+[ *]+(P?MPIX?_\w+)\(", &code);
    let mut others = &captures(r"\b(MPIX?_\w+)", &code) - &functions;
    others.extend(captures(r"#define (MPIX?_\w+) +\S", &preprocessed("-dM")));
    (others, functions)
}

fn facts(include: &Path, program: &str) -> String {
    let folder = TempDir::new().unwrap();
    let (source, binary) = (folder.path().join("facts.cpp"), folder.path().join("facts"));
    fs::write(&source, program).unwrap();
    stdout(
        command("c++")
            .args(["-std=c++17", "-DMPICH_SKIP_MPICXX", "-I"])
            .args([include, &source])
            .arg("-o")
            .arg(&binary),
    );
    stdout(&mut command(binary))
}

fn functions_and_twins() -> BTreeSet<String> {
    function_names().into_iter().flat_map(|name| [format!("P{name}"), name]).collect()
}

#[test]
fn generated_files_are_current() {
    for (path, text) in published_files().unwrap() {
        let is_current = fs::read_to_string(&path).unwrap() == text;
        assert!(is_current, "{} is stale; run `cargo run -p rankwise-abi-table`", path.display());
    }
}

#[test]
fn every_constant_type_and_prototype_is_mpichs() {
    let (ours, theirs) = (installed("include"), peer("mpich/include"));
    let (others, functions) = names(&ours);
    assert_eq!(&functions ^ &functions_and_twins(), BTreeSet::new(), "the header and the table differ in these");
    assert_eq!(&others ^ &names(&theirs).0, BTreeSet::new(), "only one of the headers has these");

    let mut program = format!("{PRELUDE}int main() {{\n");
    for name in others.iter().chain(&functions) {
        let fact = match name.as_str() {
            name if functions.contains(name) || SYMBOLS.contains(&name) || name.ends_with("DUP_FN") => "DECLARED",
            name if FIELDS.contains(&name) => "FIELD",
            name if name.contains(char::is_lowercase) => "TYPE",
            _ => "CONSTANT",
        };
        program += &format!("{fact}({name})\n");
    }
    program += "}\n";

    let (ours, theirs) = (facts(&ours, &program), facts(&theirs, &program));
    assert_eq!(ours.lines().count(), others.len() + functions.len());
    let differences: Vec<_> = ours.lines().zip(theirs.lines()).filter(|(ours, theirs)| ours != theirs).collect();
    assert_eq!(differences, []);
}

#[test]
fn the_library_exports_what_the_header_declares() {
    let library = installed("lib/libmpi.so.12");
    let mut expected = functions_and_twins();
    expected.extend(SYMBOLS.into_iter().chain(["MPIR_Dup_fn"]).map(String::from));
    let exported = captures(r"(?m) (\S+)$", &stdout(command("nm").args(["-D", "--defined-only"]).arg(&library)));
    assert_eq!(&exported ^ &expected, BTreeSet::new());

    let details = stdout(command("readelf").args(["--dynamic", "--relocs", "--wide"]).arg(&library));
    assert!(details.contains("soname: [libmpi.so.12]"), "{details}");
    let called = &captures(r" (P?MPI_\w+)", &details) & &functions_and_twins();
    assert_eq!(called, BTreeSet::new(), "a profiler would see the library call these");
}
