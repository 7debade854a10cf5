//! Host files, host lists and the variables in which schedulers list hosts.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| rankwise_launcher::fuzz::host_file(bytes));
