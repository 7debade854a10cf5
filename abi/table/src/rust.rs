//! The Rust that the C layer's build scripts generate.

use crate::functions::{self, Form, Function, Parameter, Passing};
use crate::{Column, constants};

/// The name, Rust type and value of each constant but the callbacks. Handles and addresses are given as their bits.
fn rust_constants(column: Column) -> impl Iterator<Item = (String, &'static str, String)> {
    let constants = constants::sections(column).into_iter().flat_map(|(_, constants)| constants);
    constants.filter(|constant| !constant.c_type.contains("_function")).filter_map(|constant| {
        let name = constant.name.strip_prefix("MPI_")?;
        let name = name.strip_prefix('2').map_or(name.into(), |rest| format!("TWO_{rest}"));
        Some(match &*constant.c_type {
            "int" => (name, "::std::ffi::c_int", constant.value),
            _ => (name, "usize", format!("isize::cast_unsigned({})", constant.value)),
        })
    })
}

/// The trait `Constants`, which has an item for each constant.
pub fn constants_trait() -> String {
    let items: String = rust_constants(Column::Mpich)
        .map(|(name, of, _)| format!("    /// `MPI_{}`.\n    const {name}: {of};\n", name.replace("TWO_", "2")))
        .collect();
    format!("/// The values of an ABI's constants, from the table.\npub trait Constants {{\n{items}}}\n")
}

/// The implementation of `Constants` for the type `A`.
pub fn constants_impl(column: Column) -> String {
    let items: String =
        rust_constants(column).map(|(name, of, value)| format!("    const {name}: {of} = {value};\n")).collect();
    format!("impl Constants for A {{\n{items}}}\n")
}

/// Every `MPI_` and `PMPI_` function, for the ABI `A`. The items of `rankwise_abi::glue` must be in scope.
pub fn exports() -> String {
    let mut code = String::new();
    for section in functions::sections() {
        code.extend(section.rows.iter().flatten().map(|function| export(section.module, function)));
    }
    code
}

/// Two exported names over one private body, so that no call passes through a symbol that a profiler can replace.
fn export(module: &str, function: &Function) -> String {
    let Function { name, implementation, parameters, .. } = function;
    let list = |item: fn(&Parameter) -> String| parameters.iter().map(item).collect::<Vec<_>>().join(", ");
    let names = list(|parameter| parameter.name.clone());
    let declarations = list(|parameter| format!("{}: {}", parameter.name, rust_type(parameter)));
    let signature = format!("({declarations}) -> {}", scalar_type(&function.returns));

    let call = format!("api::{module}::{implementation}::<A>({})", arguments(function).join(", "));
    let body = if function.returns == "int" {
        let comm =
            parameters.iter().find(|parameter| parameter.base == "MPI_Comm" && parameter.passing == Passing::Value);
        let comm = comm.map_or("None".into(), |comm| format!("Some({})", comm.name));
        format!("guard::<A>(\"MPI_{name}\", {comm}, #[inline(always)] move || unsafe {{ {call} }})")
    } else {
        call.replace("::<A>", "")
    };

    let mut code = format!("#[inline(never)]\nunsafe extern \"C\" fn {name}{signature} {{ {body} }}\n");
    for prefix in ["MPI", "PMPI"] {
        code += "#[unsafe(no_mangle)]\n";
        code += &format!("unsafe extern \"C\" fn {prefix}_{name}{signature} {{ unsafe {{ {name}({names}) }} }}\n");
    }
    code
}

/// What the implementation is called with. If it serves several forms, the form takes the status or the request.
fn arguments(function: &Function) -> Vec<String> {
    let used = function.parameters.iter().filter(|parameter| parameter.is_used);
    let mut arguments: Vec<String> = used.map(argument).collect();
    if let Some(form) = function.form {
        let has_output = function.parameters.last().is_some_and(|last| last.passing == Passing::Pointer);
        let output = arguments.pop_if(|_| has_output).unwrap_or("StatusOut::IGNORED".into());
        arguments.push(match form {
            Form::Blocking => format!("Form::Blocking({output})"),
            Form::Nonblocking => format!("Form::Nonblocking({output})"),
            Form::Persistent => format!("Form::Persistent({output})"),
        });
    }
    arguments
}

/// An expression that wraps a raw parameter in its safe type.
fn argument(Parameter { name, base, passing, is_const, .. }: &Parameter) -> String {
    let wrapper = match (passing, base.as_str(), is_const) {
        (Passing::Value, ..) | (_, "MPI_User_function", _) => return name.clone(),
        (Passing::Pointer, "void", _) => return format!("Address::new({name}, \"{name}\")"),
        (Passing::Pointer, "MPI_Status", true) => return format!("status_in::<A>({name})?"),
        (Passing::Pointer, "MPI_Status", false) => return format!("StatusOut::new({name}, \"{name}\")?"),
        (Passing::Pointer, ..) => return format!("cell({name}, \"{name}\")?"),
        (Passing::Array, _, true) => "Array",
        (Passing::Array, _, false) => "ArrayOut",
    };
    format!("{wrapper}::new({name}, \"{name}\")")
}

fn rust_type(Parameter { base, passing, is_const, .. }: &Parameter) -> String {
    let scalar = scalar_type(base);
    match passing {
        Passing::Value => scalar,
        _ if base == "MPI_User_function" => "Option<UserFunction>".into(),
        _ if *is_const => format!("*const {scalar}"),
        _ => format!("*mut {scalar}"),
    }
}

fn scalar_type(c_type: &str) -> String {
    match c_type {
        "void" | "char" => "u8".into(),
        "int" => "c_int".into(),
        "int[3]" => "[c_int; 3]".into(),
        "double" => "f64".into(),
        "MPI_Aint" => "isize".into(),
        "MPI_Info" => "<A as Abi>::Handle".into(),
        "MPI_Status" => "<A as Abi>::Status".into(),
        handle => format!("Handle<A, {}>", handle.trim_start_matches("MPI_")),
    }
}
