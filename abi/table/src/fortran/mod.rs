//! The Fortran bindings, which have MPICH's ABI.
//!
//! `argument` says what each parameter of the table is in Fortran. From that, `interfaces` writes the modules' interfaces,
//! `wrappers` the Rust procedures that call C, and `symbols` the other names that those go by.

mod argument;
mod constants;
mod handles;
mod interfaces;
mod symbols;
mod wrappers;

use self::argument::{Argument, Kind};
pub use self::wrappers::fortran_wrappers;
use crate::Column;
use crate::functions::{self, Function, Width};

/// The two sets of procedures. `mpif.h` has those of the `mpi` module.
#[derive(Clone, Copy, PartialEq)]
enum Module {
    Mpi,
    F08,
}

/// A function in one width.
struct Procedure {
    function: Function,
    /// Its name in C.
    name: String,
    is_large: bool,
    arguments: Vec<Argument>,
}

impl Procedure {
    fn is_in(&self, module: Module) -> bool {
        if module == Module::Mpi { !self.is_large } else { !self.function.is_mpi_1 }
    }

    fn has(&self, kind: &Kind) -> bool {
        self.arguments.iter().any(|argument| argument.kind == *kind)
    }

    /// The name of the external procedure.
    fn specific_name(&self, module: Module) -> String {
        let has_descriptor = self.has(&Kind::Choice) || self.has(&Kind::Location);
        match module {
            Module::Mpi => self.name.clone(),
            Module::F08 => format!("{}_f08{}", self.name, if has_descriptor { "ts" } else { "" }),
        }
    }

    /// The name by which `mpi_f08` programs call it. A large-count form shares that of the plain one, unless only the
    /// types of their callbacks differ.
    fn generic_name(&self) -> &str {
        let has_callback = self.arguments.iter().any(|argument| matches!(argument.kind, Kind::Callback(_)));
        self.name.strip_suffix("_c").filter(|_| !has_callback).unwrap_or(&self.name)
    }

    fn has_ierror(&self) -> bool {
        self.function.returns.is_none() && !self.function.is_variadic
    }
}

/// Every procedure that Fortran has. Those of one generic name follow each other.
fn procedures() -> Vec<Procedure> {
    let functions = functions::sections(Column::Mpich).into_iter().flat_map(|section| section.functions);
    // As in MPICH, these give their answer in `ierror`.
    let functions = functions.map(|function| match function.name.starts_with("MPIX_Query_") {
        true => Function { returns: None, ..function },
        false => function,
    });
    let is_for_fortran = |function: &Function| {
        function.has_pmpi_name()
            && !function.name.starts_with("MPI_T_")
            && matches!(function.returns.as_deref(), None | Some("double" | "MPI_Aint"))
    };
    let widths = |function: Function| {
        function.widths().filter_map(move |(width, name)| {
            let arguments = function.parameters.iter().map(|parameter| Argument::new(&function, parameter, width));
            let (arguments, is_large) =
                (arguments.collect::<Option<_>>()?, width == Width::Large || name.ends_with("_c"));
            Some(Procedure { function: function.clone(), name, is_large, arguments })
        })
    };
    functions.filter(is_for_fortran).flat_map(widths).collect()
}

const NOTICE: &str = "! Generated from Rankwise's table of functions; do not edit.\n";

/// The name and the text of each generated file from which the Fortran library and modules are built.
pub fn fortran_files() -> [(&'static str, String); 10] {
    let (procedures, fortran) = (procedures(), |text: String| NOTICE.to_owned() + &text);
    [
        ("mpif.h", fortran(constants::mpif_h())),
        ("mpi_constants.inc", fortran(constants::declarations(Module::Mpi))),
        ("mpi_f08_constants.inc", fortran(constants::declarations(Module::F08))),
        ("mpi_interfaces.inc", fortran(interfaces::of(&procedures, Module::Mpi))),
        ("mpi_f08_interfaces.inc", fortran(interfaces::of(&procedures, Module::F08))),
        ("handle_types.inc", fortran(handles::types())),
        ("handle_operators.inc", fortran(handles::operators())),
        ("handle_comparisons.inc", fortran(handles::comparisons())),
        ("aliases.ld", symbols::aliases(&procedures)),
        ("gfortran.ld", symbols::gfortran_aliases()),
    ]
}
