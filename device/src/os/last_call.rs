//! The word in which a process notes the call that it has begun last, for its host's monitor to read.
//!
//! Noting a call is one store to a fixed address. The page around that address is replaced with shared memory at start-up.

use std::os::fd::OwnedFd;
use std::sync::OnceLock;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use rankwise_pmi::monitor::SEEN;
use rustix::mm::{self, MapFlags, ProtFlags};

use super::anonymous_file;

const LARGEST_PAGE: usize = 64 << 10;
/// The word is in the middle, so that its whole page is part of this array. The other pages are never touched.
static WORDS: [AtomicU32; 2 * WORD] = [const { AtomicU32::new(0) }; _];
const WORD: usize = LARGEST_PAGE / size_of::<AtomicU32>();

static NAMES: OnceLock<&'static [&'static str]> = OnceLock::new();

/// Gives the names that the numbers of [`note_call`] index. A binding does so before it starts an instance.
pub fn name_calls(names: &'static [&'static str]) {
    NAMES.get_or_init(|| names);
}

/// What [`name_calls`] was given.
pub fn call_names() -> &'static [&'static str] {
    NAMES.get().copied().unwrap_or_default()
}

/// Notes that the call with this `number` begins.
#[inline(always)]
pub fn note_call(number: u32) {
    WORDS[WORD].store(number + 1, Relaxed);
}

/// Notes that the last call still goes on.
pub(crate) fn renew_call() {
    WORDS[WORD].fetch_and(!SEEN, Relaxed);
}

/// Puts the word into a file. Returns that, and where in it the word is.
pub(super) fn share() -> rustix::io::Result<(OwnedFd, u32)> {
    let (page, last) = (rustix::param::page_size(), WORDS[WORD].load(Relaxed));
    if page > LARGEST_PAGE {
        return Err(rustix::io::Errno::INVAL);
    }
    let (file, word) = (anonymous_file("rankwise", page)?, WORDS.as_ptr().wrapping_add(WORD).cast_mut());
    let (offset, protection) = (word.addr() % page, ProtFlags::READ | ProtFlags::WRITE);
    // SAFETY: the page lies within the array, of which any bytes are valid and only this word is used.
    unsafe { mm::mmap(word.byte_sub(offset).cast(), page, protection, MapFlags::SHARED | MapFlags::FIXED, &file, 0) }?;
    WORDS[WORD].store(last, Relaxed);
    Ok((file, offset as u32))
}
