//! PMI-2 replies.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| rankwise_pmi::fuzz::pmi2(bytes));
