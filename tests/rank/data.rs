//! Buffers with known contents, and safe calls on them.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use rankwise_core::Result;
use rankwise_core::{Argument, Arguments, Buffer, Collective, Comm, Mode, Op, Request, Root, Source, Status};
use rankwise_datatype::{self as datatype, Layout, Primitive};

/// What lies wherever nothing may be written.
pub(crate) const UNTOUCHED: u64 = 0xdead_beef_dead_beef;

/// A `u64`, and one followed by a gap of its own size.
static LAYOUTS: LazyLock<[Arc<Layout>; 2]> = LazyLock::new(|| {
    let word = Layout::primitive(Primitive::U64);
    [word.clone(), Layout::resized(0, 16, &word).unwrap()].map(Arc::new)
});

pub(crate) fn layout(gaps: bool) -> &'static Arc<Layout> {
    &LAYOUTS[usize::from(gaps)]
}

/// `count` words that no other `seed` gives.
pub(crate) fn words(seed: [u64; 3], count: usize) -> Vec<u64> {
    let start =
        seed.iter().fold(1u64, |mixed, part| (mixed ^ part).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29));
    (0..count as u64).map(|index| start.wrapping_add(index.wrapping_mul(0x2545_f491_4f6c_dd1d)) | 1 << 32).collect()
}

/// Long enough for a rank that waits to fall asleep.
pub(crate) fn sleep_briefly() {
    std::thread::sleep(Duration::from_millis(40));
}

/// Words in memory, perhaps with gaps between them.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Vector {
    pub(crate) memory: Vec<u64>,
    pub(crate) gaps: bool,
}

impl Vector {
    pub(crate) fn new(words: &[u64], gaps: bool) -> Self {
        Self {
            memory: if gaps { words.iter().flat_map(|&word| [word, UNTOUCHED]).collect() } else { words.to_vec() },
            gaps,
        }
    }

    pub(crate) fn blank(count: usize, gaps: bool) -> Self {
        Self { memory: vec![UNTOUCHED; count << usize::from(gaps)], gaps }
    }

    pub(crate) fn buffer(&mut self) -> Buffer<'static> {
        let count = self.memory.len() >> usize::from(self.gaps);
        Buffer { base: self.memory.as_mut_ptr().cast(), count, layout: layout(self.gaps) }
    }

    #[track_caller]
    pub(crate) fn check(&self, words: &[u64], what: impl std::fmt::Debug) {
        let expected = Self::new(words, self.gaps).memory;
        assert_eq!(self.memory.len(), expected.len(), "{what:?}");
        if let Some(at) = self.memory.iter().zip(&expected).position(|(got, expected)| got != expected) {
            panic!("{what:?}: word {at} of {} is {:#x}, not {:#x}", expected.len(), self.memory[at], expected[at]);
        }
    }

    pub(crate) fn send(&mut self, comm: &Comm, to: u32, tag: u32) {
        // SAFETY: the vector is borrowed until the call returns.
        unsafe { comm.send(self.buffer(), Some(to), tag, Mode::Standard) }.unwrap();
    }

    pub(crate) fn recv(&mut self, comm: &Comm, source: Source, tag: Option<u32>) -> Status {
        // SAFETY: the vector is borrowed until the call returns.
        unsafe { comm.recv(self.buffer(), source, tag) }.unwrap()
    }

    pub(crate) fn isend(mut self, comm: &Comm, to: u32, tag: u32, mode: Mode) -> InFlight {
        // SAFETY: the result owns the vector beside the request, and moving it does not move its heap memory.
        InFlight(unsafe { comm.isend(self.buffer(), Some(to), tag, mode) }.unwrap(), self)
    }

    pub(crate) fn irecv(mut self, comm: &Comm, source: Source, tag: Option<u32>) -> InFlight {
        // SAFETY: the result owns the vector beside the request, and moving it does not move its heap memory.
        InFlight(unsafe { comm.irecv(self.buffer(), source, tag) }.unwrap(), self)
    }

    pub(crate) fn arguments<'a>(&mut self, collective: Collective, root: Root, op: &'a Op) -> Arguments<'a> {
        let buffer = self.buffer();
        let recv = Argument::Buffer(Buffer { base: buffer.base, count: buffer.count, layout: buffer.layout });
        Arguments { collective, root, send: Argument::InPlace, recv, op: Some(op) }
    }

    /// A bcast, or a reduction in place.
    pub(crate) fn collective(&mut self, comm: &Comm, collective: Collective, root: Root, op: &Op) -> Result<()> {
        // SAFETY: the vector is borrowed until the call returns.
        unsafe { comm.collective(&self.arguments(collective, root, op)) }
    }

    pub(crate) fn iallreduce(mut self, comm: &Comm) -> InFlight {
        // SAFETY: the result owns the vector beside the request, and moving it does not move its heap memory.
        InFlight(unsafe { comm.icollective(&self.arguments(Collective::Allreduce, Root::None, &SUM)) }.unwrap(), self)
    }
}

pub(crate) const SUM: Op = Op::Builtin(datatype::Op::Sum);

/// A request with its buffer.
pub(crate) struct InFlight(pub(crate) Request, Vector);

impl InFlight {
    pub(crate) fn wait(self) -> (Status, Vector) {
        (self.0.wait(), self.1)
    }

    pub(crate) fn succeed(self) -> Vector {
        let (status, vector) = self.wait();
        assert_eq!(status.error, None);
        vector
    }
}

pub(crate) fn barrier(comm: &Comm) {
    Vector::blank(0, false).collective(comm, Collective::Barrier, Root::None, &SUM).unwrap();
}

/// Checks one allreduce of `count` words, none of which another `salt` gives.
pub(crate) fn check_allreduce(comm: &Comm, salt: u64, count: usize) {
    let mut vector = Vector::new(&words([salt, comm.rank().into(), 0], count), false);
    vector.collective(comm, Collective::Allreduce, Root::None, &SUM).unwrap();
    vector.check(&total(comm, salt, count), ("allreduce", salt));
}

pub(crate) fn total(comm: &Comm, salt: u64, count: usize) -> Vec<u64> {
    let operands = (0..comm.size()).map(|rank| words([salt, rank.into(), 0], count));
    operands.reduce(|a, b| a.iter().zip(b).map(|(a, b)| a.wrapping_add(b)).collect()).unwrap()
}
