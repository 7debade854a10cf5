//! What the launcher's processes send each other.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| rankwise_launcher::fuzz::proxy_wire(bytes));
