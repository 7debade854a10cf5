//! Which buffers the device cannot use where they are: those on a GPU, and array sections.

mod section;

use rankwise_device::Region;

pub use self::section::{Section, SectionHold};
use crate::gpu;

/// If this is false, all buffers are plain host memory. It costs one load of a cached word.
#[inline(always)]
pub(crate) fn may_need_staging() -> bool {
    gpu::may_be_loaded()
}

/// Whether any of `buffers` must be staged.
#[inline(always)]
pub(crate) fn needs_staging(buffers: &[&Region]) -> bool {
    #[cold]
    fn ask(buffers: &[&Region]) -> bool {
        buffers.iter().any(|buffer| Section::holds(buffer)) || gpu::holds(buffers)
    }
    may_need_staging() && ask(buffers)
}
