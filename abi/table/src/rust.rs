//! The Rust that the C layer's build scripts generate.

use std::path::PathBuf;
use std::{env, fs, io};

use crate::constants::{self, Constant};
use crate::functions::{self, Function, Parameter, Passing, Section, Width};
use crate::{Column, profile};

/// Every constant but the callbacks.
fn plain_constants() -> impl Iterator<Item = Constant> {
    let constants = constants::sections().into_iter().flat_map(|(_, constants)| constants);
    constants.filter(|constant| !constant.c_type.contains("_function"))
}

/// A constant's name and type in Rust. Handles and addresses are given as their bits.
fn item(constant: &Constant) -> String {
    let name = constant.name.replace("MPI_2", "TWO_");
    let of = if constant.c_type == "int" { "::std::ffi::c_int" } else { "usize" };
    let of = if constant.is_universal() { of.into() } else { format!("Option<{of}>") };
    format!("const {}: {of}", name.trim_start_matches("MPI_"))
}

const NAMES: &str = "const DATATYPE_NAMES: &[(usize, &str)]";

/// The trait `Constants`, which has an item for each constant.
pub fn constants_trait() -> String {
    let items: String =
        plain_constants().map(|constant| format!("/// `{}`.\n{};\n", constant.name, item(&constant))).collect();
    format!(
        "/// The values of an ABI's constants, from the table.\npub trait Constants {{\n{items}\
         /// The handle and the name of each predefined datatype.\n{NAMES};\n}}\n"
    )
}

/// The implementation of `Constants` for the type `A`.
fn constants_impl(column: Column) -> String {
    let (mut items, mut names) = (String::new(), String::new());
    for constant in plain_constants() {
        let value = constant.value(column).map(|value| match &*constant.c_type {
            "int" => value.into(),
            _ => format!("isize::cast_unsigned({value})"),
        });
        if let Some(value) = value.as_ref().filter(|_| constant.c_type == "MPI_Datatype") {
            names += &format!("({value}, {:?}),", constant.name);
        }
        let wrap = |value| if constant.is_universal() { value } else { format!("Some({value})") };
        items += &format!("{} = {};\n", item(&constant), value.map_or("None".into(), wrap));
    }
    format!("impl Constants for A {{\n{items}{NAMES} = &[{names}];\n}}\n")
}

/// A library's whole build script. It names the library, and writes `generated.rs`: the constants and the exports of
/// the ABI `A`, for a module in which the items of `rankwise_abi::glue` are in scope.
pub fn build_library(column: Column, soname: &str) -> io::Result<()> {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,{soname}");
    // The library stays mapped after `dlclose`. Its code still runs later: in the destructors of thread-local values
    // when a thread exits, in its own threads, and in the callbacks that it has given to other libraries.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
    let (mut code, mut recorded) = (constants_impl(column), Vec::new());
    for section in functions::sections(column) {
        for function in &section.functions {
            let number = profile::is_recorded(&section, function).then_some(recorded.len());
            recorded.extend(number.map(|_| function.name.clone()));
            code += &if section.is_supported() {
                exports(&section, function, number)
            } else {
                unsupported_exports(function)
            };
        }
    }
    code += &format!("static CALL_NAMES: &[&str] = &{recorded:?};\n");
    fs::write(PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR")).join("generated.rs"), code)
}

fn list(function: &Function, item: impl Fn(&Parameter) -> String) -> String {
    function.parameters.iter().map(|parameter| item(parameter) + ", ").collect()
}

fn returns(function: &Function) -> String {
    match function.returns.as_deref() {
        Some("void") => "()".into(),
        c_type => scalar_type(c_type.unwrap_or("int")),
    }
}

/// Two exported names for one expression, so that no call passes through a symbol that a profiler can replace.
fn mpi_and_pmpi_exports(name: &str, function: &Function, width: Width, expression: &str) -> String {
    let declarations = list(function, |parameter| format!("{}: {}", parameter.name, raw_type(parameter, width)));
    let rest = format!("{name}({declarations}) -> {} {{ unsafe {{ {expression} }} }}\n", returns(function));
    let export = |prefix| format!("#[unsafe(no_mangle)] unsafe extern \"C-unwind\" fn {prefix}{rest}");
    if function.has_pmpi_name() { export("") + &export("P") } else { export("") }
}

/// The parameter whose error handler a failure goes to.
fn first_of(function: &Function, base: &str) -> String {
    let found = function.parameters.iter().find(|it| it.base == base && it.passing == Passing::Value);
    found.map_or("None".into(), |parameter| format!("Some({})", parameter.name))
}

fn unsupported_exports(function: &Function) -> String {
    let comm = first_of(function, "MPI_Comm");
    let stub = |name: &str| format!("api::unsupported::refuse::<A>({name:?}, {comm})");
    function.widths().map(|(width, name)| mpi_and_pmpi_exports(&name, function, width, &stub(&name))).collect()
}

/// Whether it holds `int`s in the plain function and wider integers in the large-count form.
fn widens(parameter: &Parameter) -> bool {
    matches!(&*parameter.base, "COUNT" | "DISP")
}

/// One private body, which takes integers of either width, and the exports that call it. `number` is the function's among
/// those that are recorded.
fn exports(section: &Section, function: &Function, number: Option<usize>) -> String {
    let Function { name, implementation, .. } = function;
    let path = format!("api::{}::{implementation}", section.module);
    let arguments = arguments(function).join(", ");
    let body = if function.returns.is_some() {
        format!("unsafe {{ {path}({arguments}) }}")
    } else {
        let infos = function.parameters.iter().filter(|parameter| !parameter.is_used && parameter.base == "MPI_Info");
        let checks: String = infos.map(|info| format!("check_hints({})?; ", info.name)).collect();
        let closure = format!("#[inline(always)] move || unsafe {{ {checks}{path}::<A>({arguments}) }}");
        match section.module {
            "tools" => format!("guard_tool::<A>({name:?}, {closure})"),
            "files" | "file_access" => {
                let file = function.parameters.iter().find(|it| it.base == "MPI_File" && it.passing == Passing::Value);
                let file = file.map_or("A::FILE_NULL", |it| &it.name);
                format!("guard::<A, File>({name:?}, Some(file_handle({file})), {closure})")
            }
            _ => {
                let takes = |kind: &&str| first_of(function, &format!("MPI_{kind}")) != "None";
                let kind = ["Win", "Session"].into_iter().find(takes).unwrap_or("Comm");
                format!("guard::<A, {kind}>({name:?}, {}, {closure})", first_of(function, &format!("MPI_{kind}")))
            }
        }
    };
    let declarations = list(function, |parameter| match parameter.passing {
        Passing::Pointer | Passing::Array if widens(parameter) => format!("{}: AnyWidth", parameter.name),
        _ => format!("{}: {}", parameter.name, raw_type(parameter, Width::Large)),
    });
    let (private, returns) = (name.to_lowercase(), returns(function));
    let last = if function.takes_width { "width: Width" } else { "" };
    // What a C++ error handler throws must pass, but no panic may, and only a guard stops one.
    let abi = if function.returns.is_some() { "C" } else { "C-unwind" };
    let mut code = format!(
        "#[inline(never)] unsafe extern {abi:?} fn {private}({declarations}{last}) -> {returns} {{ {body} }}\n"
    );
    if let Some(number) = number {
        let values = list(function, |parameter| parameter.name.clone());
        let call = format!("{private}({values}{})", if function.takes_width { "width" } else { "" });
        let body = profile::body(function, number, &call);
        code += &format!(
            "#[inline(never)] unsafe extern {abi:?} fn recorded_{private}({declarations}{last}) -> {returns} {{ unsafe {{ {body} }} }}\n"
        );
    }

    for (width, name) in function.widths() {
        let values = list(function, |parameter| match parameter.passing {
            _ if !widens(parameter) => parameter.name.clone(),
            Passing::Value => format!("{} as isize", parameter.name),
            Passing::Pointer | Passing::Array => format!("AnyWidth::new({})", parameter.name),
        });
        let last = if function.takes_width { format!("Width::{width:?}") } else { String::new() };
        let call = format!("{private}({values}{last})");
        let starts = ["MPI_Init", "MPI_Init_thread", "MPI_Session_init"].contains(&&*name);
        let naming = if starts { "profile::name_calls(CALL_NAMES);" } else { "" };
        let noted = |number| {
            format!(
                "{naming} profile::note_call({number}); if profile::is_on() {{ recorded_{call} }} else {{ {call} }}"
            )
        };
        code += &mpi_and_pmpi_exports(&name, function, width, &number.map_or(call.clone(), noted));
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
        arguments.push(format!("Form::{form:?}({output})"));
    }
    arguments.extend(function.takes_width.then(|| "width".into()));
    arguments
}

/// An expression that wraps a raw parameter in its safe type.
fn argument(parameter: &Parameter) -> String {
    let Parameter { name, base, passing, is_const, is_optional, .. } = parameter;
    match (passing, base.as_str(), is_const) {
        // A file's handle is a pointer in both ABIs.
        (Passing::Value, "MPI_File", _) => format!("file_handle::<A>({name})"),
        (Passing::Value, ..) => name.clone(),
        (Passing::Pointer, ..) if base.contains("_function") => format!("Callback::new({name}, {name:?})"),
        (Passing::Pointer, ..) if widens(parameter) => format!("{name}.integer({name:?})?"),
        (Passing::Pointer, "char", true) if *is_optional => format!("Array::new({name}, {name:?})"),
        (Passing::Pointer, ..) if *is_optional => format!("optional_cell({name})"),
        (Passing::Pointer, "void", _) => format!("Address::new({name}, {name:?})"),
        (Passing::Pointer, "char", true) => format!("text({name}, {name:?})?"),
        (Passing::Pointer, "MPI_Status", true) => format!("status_in::<A>({name})?"),
        (Passing::Pointer, "MPI_Status", false) => format!("StatusOut::new({name}, {name:?})?"),
        (Passing::Pointer, ..) => format!("cell({name}, {name:?})?"),
        (Passing::Array, ..) if widens(parameter) => format!("{name}.integers({name:?})"),
        (Passing::Array, _, true) => format!("Array::new({name}, {name:?})"),
        (Passing::Array, _, false) => format!("ArrayOut::new({name}, {name:?})"),
    }
}

fn raw_type(parameter: &Parameter, width: Width) -> String {
    let scalar = scalar_type(parameter.base(width));
    match parameter.passing {
        Passing::Value => scalar,
        _ if parameter.is_const => format!("*const {scalar}"),
        _ => format!("*mut {scalar}"),
    }
}

fn scalar_type(c_type: &str) -> String {
    match c_type {
        "void" | "char" => "u8".into(),
        "int[3]" => "[c_int; 3]".into(),
        "double" => "f64".into(),
        "MPI_Aint" | "MPI_Count" | "MPI_Offset" => "isize".into(),
        "MPI_Status" | "MPI_F08_status" => "<A as Abi>::Status".into(),
        "int" | "MPI_Fint" | "MPI_T_cb_safety" | "MPI_T_source_order" => "c_int".into(),
        "MPIX_Grequest_class" | "MPIX_Stream" => "c_int".into(),
        "MPI_Comm" | "MPI_Datatype" | "MPI_Errhandler" | "MPI_Group" | "MPI_Info" | "MPI_Message" | "MPI_Op"
        | "MPI_Request" | "MPI_Session" | "MPI_Win" => format!("Handle<A, {}>", &c_type["MPI_".len()..]),
        // The other handles are pointers in both ABIs, and callbacks and structures are only ever pointed to.
        _ => "usize".into(),
    }
}
