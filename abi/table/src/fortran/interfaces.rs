//! The explicit interfaces of the `mpi` and `mpi_f08` modules.

use super::argument::{Argument, Kind};
use super::{Module, Procedure};

/// How many names go on one line of a list.
const NAMES_A_LINE: usize = 4;

/// Only `mpi_f08` has a pointer type for every address. In `mpi`, a second procedure with this suffix takes one.
pub(super) const POINTER_SUFFIX: &str = "_cptr";

pub(super) fn of(procedures: &[Procedure], module: Module) -> String {
    let procedures = Vec::from_iter(procedures.iter().filter(|procedure| procedure.is_in(module)));
    let mut text = String::new();
    for prefix in ["", "P"] {
        for family in procedures.chunk_by(|one, other| one.generic_name() == other.generic_name()) {
            let has_pointer_form = module == Module::Mpi && family[0].has(&Kind::Address);
            // A generic name would forbid passing an array's element for the rest of it, as old programs do.
            text += &match module == Module::F08 || has_pointer_form {
                true => format!("interface {prefix}{}\n", family[0].generic_name()),
                false => "interface\n".into(),
            };
            for procedure in family.iter().take(if are_ambiguous(family) { 1 } else { 2 }) {
                let name = prefix.to_owned() + &procedure.specific_name(module);
                text += &body(procedure, &name, module, module == Module::F08);
                text.extend(has_pointer_form.then(|| body(procedure, &(name + POINTER_SUFFIX), module, true)));
            }
            text += "end interface\n";
        }
    }
    text
}

/// Whether a plain and a large-count form differ only in kinds of integers that are the same to the compiler.
fn are_ambiguous(family: &[&Procedure]) -> bool {
    let default_integers =
        |it: &Procedure| Vec::from_iter(it.arguments.iter().map(|argument| argument.kind == Kind::Integer("INTEGER")));
    matches!(family, [plain, large] if default_integers(plain) == default_integers(large))
}

fn body(procedure: &Procedure, name: &str, module: Module, has_pointers: bool) -> String {
    let arguments = || procedure.arguments.iter().filter(|argument| argument.kind != Kind::Absent);
    let names =
        Vec::from_iter(arguments().map(|it| it.name.as_str()).chain(procedure.has_ierror().then_some("ierror")));
    let names = Vec::from_iter(names.chunks(NAMES_A_LINE).map(|line| line.join(", "))).join(", &\n      ");
    let mut declarations: String = arguments().map(|argument| declaration(argument, module, has_pointers)).collect();
    if procedure.has_ierror() {
        let optional = if module == Module::F08 { ", optional" } else { "" };
        declarations += &format!("    integer{optional}, intent(out) :: ierror\n");
    }
    let (unit, result) = match procedure.function.returns.as_deref() {
        None => ("subroutine", String::new()),
        Some("double") => ("function", format!("    real(c_double) :: {name}\n")),
        Some(_) => ("function", format!("    integer(MPI_ADDRESS_KIND) :: {name}\n")),
    };
    format!("  {unit} {name}({names})\n    import\n    implicit none\n{declarations}{result}  end {unit}\n")
}

fn declaration(argument: &Argument, module: Module, has_pointers: bool) -> String {
    let (Argument { name, kind, is_array, is_input, .. }, is_f08) = (argument, module == Module::F08);
    let (of, dimensions) = match kind {
        Kind::Callback(interface) if is_f08 => return format!("    procedure({interface}) :: {name}\n"),
        Kind::Callback(_) => return format!("    external :: {name}\n"),
        Kind::Choice | Kind::Location if is_f08 => {
            let intent = if *is_input && *kind == Kind::Choice { ", intent(in)" } else { "" };
            return format!("    type(*), asynchronous{intent} :: {name}(..)\n");
        }
        Kind::Choice | Kind::Location | Kind::Detached if !is_f08 => {
            // Each compiler takes one of these directives, and the others for comments.
            return format!(
                "    !GCC$ ATTRIBUTES NO_ARG_CHECK :: {name}\n    !DEC$ ATTRIBUTES NO_ARG_CHECK :: {name}\n    \
                 !DIR$ IGNORE_TKR {name}\n    integer :: {name}(*)\n"
            );
        }
        Kind::Address | Kind::Detached if has_pointers => ("type(c_ptr)".into(), ""),
        Kind::Address => ("integer(MPI_ADDRESS_KIND)".into(), ""),
        Kind::Integer("INTEGER") if name == "ranges" => ("integer".into(), "(3, *)"),
        Kind::Integer(of) | Kind::Attribute(of) | Kind::State(of) if *of != "INTEGER" => {
            (format!("integer(MPI_{of}_KIND)"), "")
        }
        Kind::Logical => ("logical".into(), ""),
        Kind::Handle(handle) if is_f08 => (format!("type({handle})"), ""),
        Kind::Status if !is_f08 => {
            ("integer".into(), if *is_array { "(MPI_STATUS_SIZE, *)" } else { "(MPI_STATUS_SIZE)" })
        }
        Kind::Status | Kind::TypedStatus => ("type(MPI_Status)".into(), ""),
        Kind::Strings(2) => ("character(*)".into(), "(count, *)"),
        Kind::String | Kind::Strings(_) => ("character(*)".into(), ""),
        _ => ("integer".into(), ""),
    };
    let dimensions = if dimensions.is_empty() && *is_array { "(*)" } else { dimensions };
    // Many outputs keep their values in some cases, which `intent(out)` would let the compiler discard.
    format!("    {of}, intent({}) :: {name}{dimensions}\n", if *is_input { "in" } else { "inout" })
}
