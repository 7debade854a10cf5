//! Tuning files.

#![no_main]

#[path = "../../../algorithms/tests/controls/any_file.rs"]
mod any_file;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    any_file::check(bytes);
});
