//! The frames that ranks send each other.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    rankwise_device::fuzz_frames(bytes);
    rankwise_device::fuzz_control_message(bytes);
});
