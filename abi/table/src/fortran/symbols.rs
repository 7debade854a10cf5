//! Linker scripts that give the library's procedures the other names under which programs import them.

use super::argument::Kind;
use super::handles::HANDLES;
use super::interfaces::POINTER_SUFFIX;
use super::{Module, Procedure};

/// The procedures of `abi/fortran/src/predefined.rs`, each with the others that do the same.
const PREDEFINED: [(&str, &[&str]); 7] = [
    ("mpi_comm_dup_fn", &["mpi_type_dup_fn", "mpi_win_dup_fn"]),
    ("mpi_dup_fn", &[]),
    ("mpi_comm_null_copy_fn", &["mpi_type_null_copy_fn", "mpi_win_null_copy_fn", "mpi_null_copy_fn"]),
    ("mpi_comm_null_delete_fn", &["mpi_type_null_delete_fn", "mpi_win_null_delete_fn", "mpi_null_delete_fn"]),
    ("mpi_conversion_fn_null", &["mpi_conversion_fn_null_c"]),
    ("mpi_f_sync_reg", &["mpi_f_sync_reg_f08ts", "mpir_f_sync_reg_f08ts"]),
    ("mpirinitf", &[]),
];

/// The specific procedures of `MPI_Sizeof` in the `mpi` modules of MPICH's releases, by the size that each gives.
const SIZEOFS: [(&str, &[&str]); 5] = [
    ("xint8", &["ch", "ch1", "i1"]),
    ("xint16", &["i2"]),
    ("xint32", &["i", "i4", "l", "l4", "r", "r4"]),
    ("xint64", &["i8", "d", "r8", "cx", "cx8"]),
    ("xcomplex64", &["cx16"]),
];

fn alias(name: &str, symbol: &str) -> String {
    if name == symbol { format!("EXTERN({symbol})\n") } else { format!("{name} = {symbol};\n") }
}

/// A name as compilers spell it, by default or with an option.
fn spellings(name: &str, symbol: &str) -> String {
    [format!("{name}_"), format!("{name}__"), name.into(), name.to_uppercase()].map(|it| alias(&it, symbol)).concat()
}

pub(super) fn aliases(procedures: &[Procedure]) -> String {
    let mut script = String::new();
    for (procedure, prefix) in procedures.iter().flat_map(|procedure| ["", "p"].map(|prefix| (procedure, prefix))) {
        let symbol = |module| prefix.to_owned() + &procedure.symbol(module);
        if procedure.is_in(Module::Mpi) {
            let name = prefix.to_owned() + &procedure.name.to_lowercase();
            script += &spellings(&name, &symbol(Module::Mpi));
            script.extend(
                procedure.has(&Kind::Address).then(|| spellings(&(name + POINTER_SUFFIX), &symbol(Module::Mpi))),
            );
        }
        if procedure.is_in(Module::F08) {
            let mut names = vec![symbol(Module::F08)];
            // MPICH 4.0 marks a large-count form at the end, and all its releases call a profiler's twin `pmpir`.
            names.extend(procedure.is_large.then(|| names[0].replace("_c_f08", "_f08") + "large_"));
            let twins = names.iter().filter_map(|name| name.strip_prefix('p'));
            names.extend(Vec::from_iter(
                twins.map(|name| format!("p{}", name.replacen("mpi", "mpir", 1).replace("mpirx", "mpixr"))),
            ));
            let wrapper = symbol(if procedure.is_shared() { Module::Mpi } else { Module::F08 });
            script.extend(names.iter().map(|name| alias(name, &wrapper)));
        }
    }
    for (name, others) in PREDEFINED {
        let names = others.iter().chain([&name]).flat_map(|other| [other.to_string(), format!("p{other}")]);
        script.extend(names.map(|other| spellings(&other, &format!("{name}_"))));
    }
    script + "VERSION { { global: mpi*; pmpi*; MPI*; PMPI*; __mpi*; _Q*mpi*; local: *; }; }\n"
}

/// What gfortran calls the procedures that MPICH's modules have, and ours have elsewhere.
pub(super) fn gfortran_aliases() -> String {
    let (mut script, types) = (String::new(), "__mpi_f08_types_MOD_");
    for handle in HANDLES.map(str::to_lowercase) {
        let noun = handle.trim_start_matches("mpi_").trim_start_matches("mpix_");
        let comparison = |word| alias(&format!("__mpi_constants_MOD_{noun}{word}"), &format!("{types}{handle}_{word}"));
        script.extend(["eq", "neq"].map(comparison));
    }
    for (same, names) in SIZEOFS {
        for name in names.iter().flat_map(|name| [name.to_string(), format!("{name}v")]) {
            script += &alias(&format!("__mpi_sizeofs_MOD_mpi_sizeof_{name}"), &format!("{types}mpi_sizeof_{same}"));
        }
    }
    for name in ["mpi_status_f2f08", "mpi_status_f082f", "pmpi_status_f2f08", "pmpi_status_f082f"] {
        script += &alias(&format!("{types}{name}"), &format!("{name}_"));
    }
    for (name, others) in PREDEFINED.iter().filter(|(name, _)| name.contains("_fn")) {
        let callback = |other| alias(&format!("__mpi_f08_callbacks_MOD_{other}"), &format!("{name}_"));
        script.extend(others.iter().chain([name]).map(callback));
    }
    script
}
