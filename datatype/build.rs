//! Compiles the `long double` kernels, since Rust has no such type.

fn main() {
    let source = "src/kernel/long_double.c";
    println!("cargo::rerun-if-changed={source}");
    cc::Build::new().file(source).std("c11").flag("-ffp-contract=off").compile("rankwise_long_double");
}
