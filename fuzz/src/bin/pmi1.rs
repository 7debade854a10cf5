//! PMI-1 requests and replies.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| rankwise_pmi::fuzz::pmi1(bytes));
