//! The [shareable memory](crate::memory::ShareableMemory) of this host's other processes, mapped at first use.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::sync::atomic::Ordering::Relaxed;

use memmap2::{MmapOptions, MmapRaw};

use super::segment::Area;
use crate::memory::ShareKey;
use crate::transport::RemoteAddress;

/// The oldest mapping goes once there are more than this many.
const KEPT: usize = 256;

/// The local rank of each mapping's owner, its key, and the mapping unless that has failed.
#[derive(Default)]
pub(super) struct PeerMappings(VecDeque<(usize, ShareKey, Option<MmapRaw>)>);

impl PeerMappings {
    /// Where `len` bytes at `remote`, in the process with this local rank and area, are mapped. It holds until the next call.
    pub(super) fn find(&mut self, (local, area): (usize, &Area), remote: RemoteAddress, len: usize) -> Option<*mut u8> {
        let key = ShareKey::from_bits(remote.rkey)?;
        let place = self.0.iter().rposition(|&(owner, known, _)| (owner, known) == (local, key)).unwrap_or_else(|| {
            self.0.drain(..(self.0.len() + 1).saturating_sub(KEPT));
            self.0.push_back((local, key, map(area, key)));
            self.0.len() - 1
        });
        let (mapping, offset) = (self.0[place].2.as_ref()?, key.offset_of(remote.address));
        (offset + len <= mapping.len()).then(|| mapping.as_mut_ptr().wrapping_add(offset))
    }
}

/// In another PID namespace the owner's process id names some other process, so the file's name is checked first.
fn map(owner: &Area, key: ShareKey) -> Option<MmapRaw> {
    let path = format!("/proc/{}/fd/{}", owner.pid.load(Relaxed), key.descriptor());
    fs::read_link(&path).ok()?.to_str()?.find(&key.file_name(owner.doorbell_id()[0]))?;
    MmapOptions::new().map_raw(&File::options().read(true).write(true).open(path).ok()?).ok()
}
