//! The network addresses of peers, each fetched from the launcher at first use.
//!
//! A PMI look-up blocks, so it must not happen under the device's lock. A transport that lacks an address only asks for it
//! here, and treats the peer as having no room yet. The progress loop makes the look-up after it has released the lock.

use super::{Cause, PeerId, PerPeer};

enum Lookup {
    Pending,
    Found(Box<[u8]>),
    Failed(Cause),
}

#[derive(Default)]
pub(crate) struct Addresses {
    lookups: PerPeer<Box<Lookup>>,
    /// The look-ups that no thread has begun.
    wanted: Vec<PeerId>,
}

impl Addresses {
    /// The key under which a process publishes its address with the launcher.
    pub(crate) const PMI_KEY: &str = "address";

    /// The address of `peer`. `None` means that it has been asked for, and that the caller should try again later.
    pub(crate) fn resolve(&mut self, peer: PeerId) -> Result<Option<&[u8]>, Cause> {
        let lookup = self.lookups.entry(peer).get_or_insert_with(|| {
            self.wanted.push(peer);
            Box::new(Lookup::Pending)
        });
        match &**lookup {
            Lookup::Pending => Ok(None),
            Lookup::Found(address) => Ok(Some(address)),
            Lookup::Failed(cause) => Err(cause.clone()),
        }
    }

    /// The address of `peer`, if it has been fetched.
    pub(crate) fn known(&self, peer: PeerId) -> Option<&[u8]> {
        if let Lookup::Found(address) = &**self.lookups.get(peer)? { Some(address) } else { None }
    }

    #[inline]
    pub(crate) fn has_wanted(&self) -> bool {
        !self.wanted.is_empty()
    }

    /// A peer whose address the caller must now fetch, and then [`insert`](Self::insert).
    #[inline]
    pub(crate) fn next_wanted(&mut self) -> Option<PeerId> {
        self.wanted.pop()
    }

    pub(crate) fn insert(&mut self, peer: PeerId, result: Result<Vec<u8>, Cause>) {
        let lookup = result.map_or_else(Lookup::Failed, |address| Lookup::Found(address.into()));
        *self.lookups.entry(peer) = Some(Box::new(lookup));
    }
}
