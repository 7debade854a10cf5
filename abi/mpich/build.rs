//! Generates the constants and exports from the table, and names the library.

use std::path::PathBuf;
use std::{env, fs, io};

use rankwise_abi_table::{Column, constants_impl, exports};

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libmpi.so.12");
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    fs::write(out.join("generated.rs"), constants_impl(Column::Mpich) + &exports())
}
