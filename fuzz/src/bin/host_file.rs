//! Host files and host lists.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| rankwise_pmi::server::checks::host_file(bytes));
