//! Prints the bindings to a library: `rankwise-bindgen libfabric|verbs INCLUDE_FOLDER`.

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

/// Types and constants only. The C library's types differ between processors, so they come from `libc`.
fn builder(include: &str) -> Result<bindgen::Builder, Box<dyn Error>> {
    Ok(bindgen::builder()
        .clang_arg(format!("-I{include}"))
        .ignore_functions()
        .use_core()
        .rust_edition(bindgen::RustEdition::Edition2024)
        .rust_target(bindgen::RustTarget::stable(85, 0).map_err(|error| error.to_string())?)
        .formatter(bindgen::Formatter::Prettyplease)
        .generate_comments(false)
        .layout_tests(false)
        .derive_default(true)
        .prepend_enum_name(false)
        .wrap_unsafe_ops(true))
}

fn libfabric(builder: bindgen::Builder) -> Result<String, Box<dyn Error>> {
    let source: String = HEADERS.iter().map(|header| format!("#include <rdma/{header}.h>\n")).collect();
    let bindings = builder
        .header_contents("libfabric.h", &source)
        .allowlist_file(".*/rdma/(fabric|fi_[a-z]+)\\.h")
        .allowlist_recursively(false)
        .raw_line("use libc::{iovec, pollfd, pthread_cond_t, pthread_mutex_t};")
        .parse_callbacks(Box::new(MacroTypes))
        .generate()?
        .to_string();

    // Some error codes are macros and the rest an anonymous enumeration. Give them all one type.
    let (_, rest) = bindings.split_once("pub const FI_EOTHER: ").ok_or("FI_EOTHER is missing")?;
    let (errors, _) = rest.split_once(' ').ok_or("FI_EOTHER has no type")?;
    Ok(bindings.replace(&format!("type {errors} = ::core::ffi::c_uint;"), &format!("type {errors} = i32;")))
}

fn verbs(builder: bindgen::Builder) -> Result<String, Box<dyn Error>> {
    let bindings = builder
        .header_contents("verbs.h", "#include <infiniband/verbs.h>\n")
        .allowlist_type(
            "ibv_(context|device_attr|port_attr|async_event|pd|mr|ah|ah_attr|srq_init_attr|qp_init_attr|qp_attr)",
        )
        .allowlist_type("ibv_(access_flags|qp_attr_mask|send_flags)")
        .allowlist_var("IBV_LINK_LAYER_.*")
        .blocklist_type("_*pthread_.*|__atomic_wide_counter.*")
        .raw_line("use libc::{pthread_cond_t, pthread_mutex_t};")
        .generate()?;
    Ok(bindings.to_string())
}

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<_> = std::env::args().collect();
    let bindings = match &arguments[1..] {
        [library, include] if library == "libfabric" => libfabric(builder(include)?)?,
        [library, include] if library == "verbs" => verbs(builder(include)?)?,
        _ => return Err("usage: rankwise-bindgen libfabric|verbs INCLUDE_FOLDER".into()),
    };
    print!("{bindings}");
    Ok(())
}
