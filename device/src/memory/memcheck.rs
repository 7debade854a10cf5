//! Requests to valgrind's memcheck, with the `memchecker` feature. Outside valgrind each is a few idle instructions.
//!
//! Memcheck cannot see an adapter write, nor follow undefined bytes into another process. So what is sent is checked at
//! the call, and what arrives counts as defined.

use super::Region;

pub(crate) const IS_ON: bool = cfg!(feature = "memchecker");

const RUNNING: usize = 0x1001;
const MEMCHECK: usize = (b'M' as usize) << 24 | (b'C' as usize) << 16;
const MAKE_DEFINED: usize = MEMCHECK + 2;
const CHECK_DEFINED: usize = MEMCHECK + 5;

/// Valgrind recognises four rotations that add up to none, and takes the idle instruction after them as a request.
#[inline(always)]
fn request(code: usize, start: *const u8, len: usize) -> usize {
    let (words, mut answer) = ([code, start.addr(), len, 0, 0, 0], 0usize);
    // SAFETY: on a processor this changes the flags alone. Valgrind reads the words and writes the answer.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!(
            "rol rdi, 3", "rol rdi, 13", "rol rdi, 61", "rol rdi, 51", "xchg rbx, rbx",
            in("rax") &raw const words, inout("rdx") answer, options(nostack),
        );
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!(
            "ror x12, x12, #3", "ror x12, x12, #13", "ror x12, x12, #51", "ror x12, x12, #61", "orr x10, x10, x10",
            in("x4") &raw const words, inout("x3") answer, options(nostack),
        );
    }
    answer
}

/// Has valgrind report any undefined byte of `data`, with the caller's stack.
#[inline(always)]
pub(crate) fn check(data: &Region) {
    if IS_ON && request(RUNNING, std::ptr::null(), 0) != 0 {
        // Copying carries definedness along, and leaves out the gaps.
        let mut packed = [0; 4096];
        for offset in (0..data.len()).step_by(packed.len()) {
            let piece = &mut packed[..(data.len() - offset).min(4096)];
            data.read(offset, piece);
            if request(CHECK_DEFINED, piece.as_ptr(), piece.len()) != 0 {
                return;
            }
        }
    }
}

/// These bytes have come from another process.
#[inline(always)]
pub(crate) fn arrived(start: *const u8, len: usize) {
    if IS_ON {
        request(MAKE_DEFINED, start, len);
    }
}
