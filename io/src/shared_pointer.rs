//! The shared file pointer: a base that all ranks know, and a counter in a window on rank 0.
//!
//! There are two counters. A collective call that sets the pointer changes over to the other, which is 0, and rank 0 clears
//! the old one at leisure. So no rank has to wait for that.

use std::sync::atomic::AtomicI64;
use std::sync::{Arc, Mutex};

use rankwise_core::{Buffer, Comm, Result, TargetBuffer, UpdateKind, Window, WindowHints};
use rankwise_datatype::{Layout, Op, Primitive};

use crate::lock;

pub(crate) struct SharedPointer {
    /// It is dynamic, so that nothing is registered or mapped. It is closed before the counters are freed.
    window: Window,
    counters: Box<[AtomicI64; 2]>,
    /// The address of rank 0's counters.
    address: i64,
    /// The base, and which counter is in use.
    current: Mutex<(i64, usize)>,
    layout: Arc<Layout>,
}

impl SharedPointer {
    /// This is a collective. The pointer can be used once it has [begun](Self::begin).
    pub(crate) fn new(comm: &Comm) -> Result<Self> {
        let (window, counters) =
            (comm.create_dynamic_window(WindowHints::default())?, Box::<[AtomicI64; 2]>::default());
        // SAFETY: the counters outlive the window, and only its accumulates touch them.
        unsafe { window.attach(counters.as_ptr().cast_mut().cast(), size_of_val(&*counters)) }?;
        window.lock_all(false)?;
        Ok(Self {
            window,
            counters,
            address: 0,
            current: Mutex::default(),
            layout: Layout::primitive(Primitive::I64).into(),
        })
    }

    /// What rank 0 gives the others.
    pub(crate) fn own_address(&self) -> i64 {
        self.counters.as_ptr().addr() as i64
    }

    pub(crate) fn begin(&mut self, roots_address: i64, position: i64) {
        (self.address, self.current) = (roots_address, (position, 0).into());
    }

    fn update(&self, counter: usize, kind: UpdateKind, operand: i64) -> Result<i64> {
        let (mut former, layout) = (0_i64, &self.layout);
        let buffer = |value: *const i64| Some(Buffer { base: value.cast(), count: 1, layout });
        let displacement = self.address as isize + (counter * size_of::<i64>()) as isize;
        let target = TargetBuffer { rank: 0, displacement, count: 1, layout };
        // SAFETY: both numbers outlive the operation, which is waited for.
        let request =
            unsafe { self.window.accumulate((kind, buffer(&operand)), buffer(&raw mut former), target, true) }?;
        request.map(|request| request.wait().result()).transpose().map(|_| former)
    }

    /// Moves the pointer on, and returns where it was.
    pub(crate) fn advance(&self, etypes: i64) -> Result<i64> {
        let (base, counter) = *lock(&self.current);
        Ok(base.wrapping_add(self.update(counter, UpdateKind::Reduce(Op::Sum), etypes)?))
    }

    /// All ranks call it, each after an agreement that follows its last use of the pointer.
    pub(crate) fn set(&self, position: i64) -> Result<()> {
        let mut current = lock(&self.current);
        let old = current.1;
        *current = (position, 1 - old);
        drop(current);
        if self.window.rank() == 0 { self.update(old, UpdateKind::Replace, 0).map(drop) } else { Ok(()) }
    }
}
