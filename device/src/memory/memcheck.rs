//! Requests to valgrind's memcheck, with the `memchecker` feature. Outside valgrind each is a few idle instructions.
//!
//! Memcheck cannot see an adapter write, nor follow undefined bytes into another process. So what is sent is checked at
//! the call, and what arrives counts as defined.

use super::Region;

pub(crate) const IS_ON: bool = cfg!(feature = "memchecker");

/// Has valgrind report any undefined byte of `data`, with the caller's stack.
#[inline(always)]
#[cfg_attr(not(feature = "memchecker"), expect(unused_variables))]
pub(crate) fn check(data: &Region) {
    #[cfg(feature = "memchecker")]
    if crabgrind::run_mode() != crabgrind::RunMode::Native {
        // Copying carries definedness along, and leaves out the gaps.
        let mut packed = [0; 4096];
        for offset in (0..data.len()).step_by(packed.len()) {
            let piece = &mut packed[..(data.len() - offset).min(4096)];
            data.read(offset, piece);
            if crabgrind::memcheck::is_defined(piece.as_mut_ptr().cast(), piece.len()).is_err() {
                return;
            }
        }
    }
}

/// These bytes have come from another process.
#[inline(always)]
#[cfg_attr(not(feature = "memchecker"), expect(unused_variables))]
pub(crate) fn arrived(start: *const u8, len: usize) {
    // It fails only outside valgrind.
    #[cfg(feature = "memchecker")]
    let _ = crabgrind::memcheck::mark_mem(start.cast_mut().cast(), len, crabgrind::memcheck::MemState::Defined);
}
