//! Prints the bindings to libfabric: `rankwise-bindgen INCLUDE_FOLDER`.

use std::error::Error;

use bindgen::callbacks::{IntKind, ParseCallbacks};

const HEADERS: [&str; 9] =
    ["fabric", "fi_domain", "fi_endpoint", "fi_cm", "fi_eq", "fi_rma", "fi_tagged", "fi_collective", "fi_errno"];

/// Gives each macro the type of the field or argument that it is used with.
#[derive(Debug)]
struct MacroTypes;

impl ParseCallbacks for MacroTypes {
    fn int_macro(&self, name: &str, _: i64) -> Option<IntKind> {
        let error = name == "FI_SUCCESS" || (name.starts_with("FI_E") && name != "FI_EVENT");
        Some(match name {
            _ if error || name.starts_with("FI_MR_") => IntKind::I32,
            _ if name.ends_with("_VERSION") => IntKind::U32,
            _ => IntKind::U64,
        })
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let include = std::env::args().nth(1).ok_or("usage: rankwise-bindgen INCLUDE_FOLDER")?;
    let source: String = HEADERS.iter().map(|header| format!("#include <rdma/{header}.h>\n")).collect();
    let bindings = bindgen::builder()
        .header_contents("libfabric.h", &source)
        .clang_arg(format!("-I{include}"))
        .allowlist_file(".*/rdma/(fabric|fi_[a-z]+)\\.h")
        // The C library's types differ between processors, so they come from `libc`.
        .allowlist_recursively(false)
        .raw_line("use libc::{iovec, pollfd, pthread_cond_t, pthread_mutex_t};")
        .ignore_functions()
        .use_core()
        .rust_edition(bindgen::RustEdition::Edition2024)
        .rust_target(bindgen::RustTarget::stable(85, 0).map_err(|error| error.to_string())?)
        .formatter(bindgen::Formatter::Prettyplease)
        .generate_comments(false)
        .layout_tests(false)
        .derive_default(true)
        .prepend_enum_name(false)
        .parse_callbacks(Box::new(MacroTypes))
        .wrap_unsafe_ops(true)
        .generate()?
        .to_string();

    // Some error codes are macros and the rest an anonymous enumeration. Give them all one type.
    let (_, rest) = bindings.split_once("pub const FI_EOTHER: ").ok_or("FI_EOTHER is missing")?;
    let (errors, _) = rest.split_once(' ').ok_or("FI_EOTHER has no type")?;
    print!("{}", bindings.replace(&format!("type {errors} = ::core::ffi::c_uint;"), &format!("type {errors} = i32;")));
    Ok(())
}
