//! Compiles the kernels for `long double` and binary128, since Rust has no such types.

fn main() {
    let source = "src/kernel/long_double.c";
    println!("cargo::rerun-if-changed={source}");
    let mut build = cc::Build::new();
    build.file(source).std("c11").flag("-ffp-contract=off").compile("rankwise_long_double");
    build.define("QUAD", None).compile("rankwise_quad");
}
