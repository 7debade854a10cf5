//! The Rust procedures that Fortran calls. Each converts its arguments, and calls the C function of the same prefix, so a
//! profiler in either language sees a call once.

use super::argument::{Argument, Kind};
use super::{Module, Procedure, procedures};
use crate::functions::Form;

/// What MPICH's ABI calls an attribute of an `MPI_..._KIND`.
fn attribute_type(kind: &str) -> &'static str {
    if kind == "INTEGER" { "INTEGER_ATTRIBUTE" } else { "ADDRESS_ATTRIBUTE" }
}

fn rust_integer(kind: &str) -> &'static str {
    if kind == "INTEGER" { "c_int" } else { "isize" }
}

impl Procedure {
    /// Whether `mpi_f08` passes the same arguments as `mpif.h`, so that one wrapper serves both.
    pub(super) fn is_shared(&self) -> bool {
        self.is_in(Module::Mpi) && ![Kind::Choice, Kind::Location, Kind::Detached].iter().any(|kind| self.has(kind))
    }

    /// The modules for which it has a wrapper of its own.
    pub(super) fn wrapped_modules(&self) -> impl Iterator<Item = Module> {
        [Module::Mpi, Module::F08].into_iter().filter(|&it| self.is_in(it) && (it == Module::Mpi || !self.is_shared()))
    }

    /// The symbol that gfortran and flang import, without a profiler's `p`.
    pub(super) fn symbol(&self, module: Module) -> String {
        self.specific_name(module).to_lowercase() + "_"
    }

    fn attribute_kind(&self) -> Option<&'static str> {
        self.arguments.iter().find_map(|it| if let Kind::Attribute(kind) = it.kind { Some(kind) } else { None })
    }

    /// The C function. Attributes go through one that is told their type.
    fn callee(&self, prefix: &str) -> String {
        let implementation = &self.function.implementation;
        match self.attribute_kind() {
            Some(_) => format!("MPII_{}{}", implementation[..1].to_uppercase(), &implementation[1..]),
            None => format!("{prefix}{}", self.name),
        }
    }
}

/// How an argument reaches C.
struct Conversion {
    /// The type that Fortran passes a pointer to.
    pointee: &'static str,
    /// An expression for a temporary of the argument's name, which stores any result as it is dropped.
    temporary: Option<String>,
    /// The argument for C, and its type.
    value: String,
    c_type: &'static str,
}

const POINTER: &str = "*mut u8";

fn conversion(argument: &Argument, module: Module) -> Conversion {
    let Argument { name, kind, is_value, is_array, is_input } = argument;
    let value = |pointee, value: String, c_type| Conversion { pointee, temporary: None, value, c_type };
    let pointer = |expression: String| value("c_int", format!("{expression}.cast()"), POINTER);
    let temporary =
        |expression: String| Conversion { temporary: Some(expression), ..pointer(format!("{name}.as_ptr()")) };
    match kind {
        Kind::Absent if *is_value => value("", "0".into(), "c_int"),
        Kind::Absent => value("", "std::ptr::null_mut()".into(), POINTER),
        Kind::Handle(of) if of == "MPI_File" && *is_value => value("c_int", format!("PMPI_File_f2c(*{name})"), "usize"),
        Kind::Handle(of) if of == "MPI_File" => temporary(format!("FileHandle::new({name})")),
        Kind::Narrow if *is_value => value("c_int", format!("*{name} as isize"), "isize"),
        Kind::Narrow if *is_array => temporary(format!("Widened::new({name}, *count)")),
        Kind::Narrow | Kind::Attribute("INTEGER") if !is_input => temporary(format!("Narrowed::new({name})")),
        Kind::Attribute(of) if *is_input => value(rust_integer(of), format!("*{name} as isize"), "isize"),
        Kind::Integer(of) if *is_value => value(rust_integer(of), format!("*{name}"), rust_integer(of)),
        _ if *is_value => value("c_int", format!("*{name}"), "c_int"),
        Kind::Index if *is_array => temporary(format!("Indices::some({name}, outcount)")),
        Kind::Index => temporary(format!("Indices::any({name})")),
        Kind::Length => temporary(format!("Length::new({name})")),
        Kind::Status => pointer(format!("sentinels::status({name})")),
        Kind::Integer(_) if name.ends_with("weights") => pointer(format!("sentinels::weights({name})")),
        Kind::Integer(_) if name == "array_of_errcodes" => pointer(format!("sentinels::error_codes({name})")),
        Kind::Choice if module == Module::F08 => temporary(format!("Buffer::new({name}.cast())")),
        Kind::Location if module == Module::F08 => pointer(format!("descriptor::location({name}.cast())")),
        Kind::Choice | Kind::Location => pointer(format!("sentinels::buffer({name}.cast())")),
        Kind::Detached if module == Module::Mpi => temporary(format!("Discarded::new({name})")),
        Kind::String if *is_input => {
            let keeps_indentation = ["comm_name", "type_name", "win_name", "string"].contains(&&**name);
            temporary(format!("InputString::new({name}.cast(), {name}_len, {keeps_indentation})"))
        }
        Kind::String => temporary(format!("OutputString::new({name}.cast(), {name}_len)")),
        Kind::Strings(2) => temporary(format!("ArgumentLists::new({name}.cast(), {name}_len, *count)")),
        Kind::Strings(_) if name == "argv" => temporary(format!("Strings::until_blank({name}.cast(), {name}_len, 1)")),
        Kind::Strings(_) => temporary(format!("Strings::counted({name}.cast(), {name}_len, *count)")),
        _ => pointer(name.clone()),
    }
}

fn returns(procedure: &Procedure) -> &'static str {
    procedure.function.returns.as_deref().map_or("c_int", |c_type| if c_type == "double" { "f64" } else { "isize" })
}

fn wrapper(procedure: &Procedure, module: Module, prefix: &str) -> String {
    let (mut parameters, mut lengths, mut temporaries) = (String::new(), String::new(), String::new());
    let (mut values, mut c_types, mut buffers) = (Vec::new(), Vec::new(), Vec::new());
    for argument in &procedure.arguments {
        let (name, Conversion { pointee, temporary, value, c_type }) = (&argument.name, conversion(argument, module));
        parameters.extend((argument.kind != Kind::Absent).then(|| format!("{name}: *mut {pointee}, ")));
        lengths
            .extend(matches!(argument.kind, Kind::String | Kind::Strings(_)).then(|| format!("{name}_len: usize, ")));
        temporaries.extend(temporary.map(|temporary| format!("let mut {name} = {temporary}; ")));
        buffers.extend((argument.kind == Kind::Choice && module == Module::F08).then_some(name.as_str()));
        values.push(value);
        c_types.push(format!("_: {c_type}"));
    }
    if let Some(kind) = procedure.attribute_kind() {
        values.push(attribute_type(kind).into());
        c_types.push("_: c_int".into());
    }
    let (callee, values, returns) = (procedure.callee(prefix), values.join(", "), returns(procedure));
    let mut call = match &procedure.function.by_hand {
        Some(by_hand) => format!("by_hand::{by_hand}({callee}, {values})"),
        None => format!("{callee}({values})"),
    };
    let is_persistent = matches!(procedure.function.form, Some(Form::Persistent)) || procedure.name.ends_with("_init");
    if is_persistent && !buffers.is_empty() {
        call = format!("descriptor::keep_with_request({call}, request, [{}])", buffers.join(", "));
    }
    let (ierror, result, call) = match procedure.function.returns {
        Some(_) => ("", returns, call),
        None if procedure.has_ierror() => ("ierror: *mut c_int, ", "()", format!("store_error({call}, ierror)")),
        None => ("", "()", call + ";"),
    };
    format!(
        "#[unsafe(no_mangle)] unsafe extern \"C\" fn {}{}({parameters}{ierror}{lengths}) -> {result} {{ \
         unsafe extern \"C\" {{ fn {callee}({}) -> {returns}; }} unsafe {{ {temporaries}{call} }} }}\n",
        prefix.to_lowercase(),
        procedure.symbol(module),
        c_types.join(", "),
    )
}

/// The source of all wrappers, for a module in which the conversions of `abi/fortran/src` are in scope.
pub fn fortran_wrappers() -> String {
    let mut code = String::new();
    for procedure in procedures() {
        for module in procedure.wrapped_modules() {
            code.extend(["", "P"].map(|prefix| wrapper(&procedure, module, prefix)));
        }
    }
    code
}
