//! Which of this process's slot rings are in use. A communicator needs one on each of its ranks.

use crate::transport::shm::{MAX_SLOT_RINGS, Shm};

#[derive(Clone, Copy, Default)]
enum RingState {
    #[default]
    Free,
    InUse,
    /// This process has detached, and the ring is free once all `members` of its team have.
    Draining {
        members: u32,
    },
}

#[derive(Default)]
pub(in crate::collective) struct RingPool([RingState; MAX_SLOT_RINGS]);

impl RingPool {
    /// Reserves a ring, if one is free. The first call returns ring 0.
    pub(super) fn reserve(&mut self, shm: &Shm) -> Option<u8> {
        let index = self.0.iter().zip(shm.slot_rings(shm.local_rank())).position(|(state, ring)| match *state {
            RingState::Free => true,
            RingState::InUse => false,
            RingState::Draining { members } => ring.reclaim(members),
        })?;
        self.0[index] = RingState::InUse;
        Some(index as u8)
    }

    /// Whether half the rings are in use. The rest are kept for communicators.
    pub(super) fn is_half_full(&self, shm: &Shm) -> bool {
        2 * self.0.iter().filter(|state| matches!(state, RingState::InUse)).count()
            >= shm.slot_rings(shm.local_rank()).len()
    }

    /// Frees a reserved ring that no team has used.
    pub(super) fn cancel(&mut self, ring: u8) {
        self.0[usize::from(ring)] = RingState::Free;
    }

    /// Frees a ring once all `members` of its team have detached from it.
    pub(super) fn release(&mut self, ring: u8, members: u32) {
        self.0[usize::from(ring)] = RingState::Draining { members };
    }
}
