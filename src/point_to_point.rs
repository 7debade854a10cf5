//! Sends, receives and probes.

use rankwise_core::{self as core, Mode, ensure};

use crate::element::{self, input, output};
use crate::profile::{self, Function};
use crate::{Buffer, Class, Communicator, Element, Error, Pending, Result, universe};

/// Whom a receive takes a message from. A rank converts to it.
///
#[doc = example!(
    "world.send(&[1_u8], rank, 0)?;"
    "assert_eq!(world.recv(&mut [0_u8], rankwise::Source::Any, 0)?.source, rank);"
)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Source {
    /// Any rank.
    Any,
    /// This rank.
    Rank(usize),
}

impl From<usize> for Source {
    #[inline]
    fn from(rank: usize) -> Self {
        Self::Rank(rank)
    }
}

/// Which tag a receive takes. A number converts to it. Tags run from 0 to 2³¹ − 1.
///
#[doc = example!(
    "world.send(&[1_u8], rank, 42)?;"
    "assert_eq!(world.recv(&mut [0_u8], rank, rankwise::Tag::Any)?.tag, 42);"
)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Tag {
    /// Any tag.
    Any,
    /// This tag.
    Is(u32),
}

impl From<u32> for Tag {
    #[inline]
    fn from(tag: u32) -> Self {
        Self::Is(tag)
    }
}

/// What a receive or a probe found.
///
#[doc = example!(
    "world.send(&[1.0, 2.0], rank, 5)?;"
    "let status = world.recv(&mut [0.0; 8], rank, 5)?;"
    "assert_eq!((status.source, status.tag, status.count), (rank, 5, 2));"
)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Status {
    /// The sender's rank.
    pub source: usize,
    /// The message's tag.
    pub tag: u32,
    /// The number of elements in the message.
    pub count: usize,
}

impl Status {
    #[inline]
    fn of<T: Element>(status: core::Status) -> Result<Self> {
        let core::Status { source: core::Source::Rank(source), tag: Some(tag), bytes, .. } = status.result()? else {
            unreachable!("a receive that was not cancelled has a sender and a tag")
        };
        let size = element::size::<T>();
        ensure!(
            bytes.is_multiple_of(size),
            Type,
            "rank {source} sent {bytes} bytes, which is no whole number of {}; receive the type that was sent",
            std::any::type_name::<T>()
        );
        Ok(Self { source: source as usize, tag, count: bytes / size })
    }
}

/// Sends and receives. Messages from one rank that match the same receive arrive in the order in which they were sent.
/// Between two groups, ranks are those of the other group.
impl Communicator {
    #[inline(always)]
    fn destination(&self, to: usize) -> Result<Option<u32>> {
        universe::require_job()?;
        self.peer(to, Class::Rank).map(Some)
    }

    #[inline(always)]
    fn pattern(&self, from: impl Into<Source>, tag: impl Into<Tag>) -> Result<(core::Source, Option<u32>)> {
        universe::require_job()?;
        let from = match from.into() {
            Source::Any => core::Source::Any,
            Source::Rank(rank) => core::Source::Rank(self.peer(rank, Class::Rank)?),
        };
        Ok((from, if let Tag::Is(tag) = tag.into() { Some(tag) } else { None }))
    }

    #[inline(always)]
    fn send_as<T: Element>(&self, mode: Mode, data: &[T], to: usize, tag: u32) -> Result<()> {
        let _call = profile::begin(Function::Send, Some(&self.core), Some(size_of_val(data)), Some(to));
        // SAFETY: `data` is borrowed until the call returns.
        unsafe { self.core.send(input(data), self.destination(to)?, tag, mode) }
    }

    #[inline(always)]
    fn isend_as<T: Element, B: Buffer<T>>(&self, mode: Mode, data: B, to: usize, tag: u32) -> Result<Pending<B>> {
        let _call = profile::begin(Function::Isend, Some(&self.core), Some(input(&data).count), Some(to));
        // SAFETY: the `Pending` keeps `data` until the send has ended.
        Ok(Pending::new(unsafe { self.core.isend(input(&data), self.destination(to)?, tag, mode) }?, data))
    }

    /// Sends `data` to rank `to`. A long message waits for its receive.
    ///
    #[doc = example!(
        "if rank == 1 {"
        "    world.send(&[1.0, 2.0], 0, 7)?;"
        "} else if rank == 0 && size > 1 {"
        "    world.recv(&mut [0.0; 2], 1, 7)?;"
        "}"
    )]
    #[inline]
    pub fn send<T: Element>(&self, data: &[T], to: usize, tag: u32) -> Result<()> {
        self.send_as(Mode::Standard, data, to, tag)
    }

    /// A synchronous [`send`](Self::send): it returns only once its receive has matched.
    ///
    #[doc = example!(
        "let receive = world.irecv(vec![0_u8], (rank + size - 1) % size, 0)?;"
        "world.ssend(&[9_u8], (rank + 1) % size, 0)?;"
        "assert_eq!(receive.wait()?.0, [9]);"
    )]
    #[inline]
    pub fn ssend<T: Element>(&self, data: &[T], to: usize, tag: u32) -> Result<()> {
        self.send_as(Mode::Synchronous, data, to, tag)
    }

    /// Receives a message into the start of `into`.
    ///
    /// A message that is too long is an error of class [`Truncate`](Class::Truncate), and one that is no whole number of
    /// elements one of class [`Type`](Class::Type). Either way it is consumed.
    ///
    #[doc = example!(
        "world.send(&[1, 2, 3], rank, 0)?;"
        "let mut room = [0; 8];"
        "let status = world.recv(&mut room, rank, 0)?;"
        "assert_eq!(room[..status.count], [1, 2, 3]);"
    )]
    #[inline]
    pub fn recv<T: Element>(&self, into: &mut [T], from: impl Into<Source>, tag: impl Into<Tag>) -> Result<Status> {
        let _call = profile::begin(Function::Recv, Some(&self.core), Some(size_of_val(into)), None);
        let (from, tag) = self.pattern(from, tag)?;
        // SAFETY: `into` is borrowed exclusively until the call returns, and any bytes are a `T`.
        Status::of::<T>(unsafe { self.core.recv(output(into), from, tag) }?)
    }

    /// Receives a message of any length into a new vector. No other thread can take the message once it has been measured.
    ///
    #[doc = example!(
        "world.send(b\"hello\", rank, 0)?;"
        "assert_eq!(world.recv_vec::<u8>(rank, 0)?.0, b\"hello\");"
    )]
    pub fn recv_vec<T: Element>(&self, from: impl Into<Source>, tag: impl Into<Tag>) -> Result<(Vec<T>, Status)> {
        let _call = profile::begin(Function::Recv, Some(&self.core), None, None);
        let (from, tag) = self.pattern(from, tag)?;
        let mut data = Vec::<T>::new();
        let allocate = |bytes: usize| match data.try_reserve_exact(bytes.div_ceil(element::size::<T>())) {
            Ok(()) => Ok(data.as_mut_ptr().cast()),
            Err(_) => Err(Error::new(Class::NoMem, format_args!("cannot allocate {bytes} bytes for a message"))),
        };
        // SAFETY: `allocate` reserves the bytes, and `data` is left alone until the call returns.
        let status = Status::of::<T>(unsafe { self.core.probe_and_recv(allocate, from, tag) }?)?;
        // SAFETY: that many elements have arrived, and any bytes are a `T`.
        unsafe { data.set_len(status.count) };
        Ok((data, status))
    }

    /// A [`send`](Self::send) and a [`recv`](Self::recv) at once, so that neither waits for the other.
    ///
    #[doc = example!(
        "let (left, right, mut halo) = ((rank + size - 1) % size, (rank + 1) % size, [0]);"
        "world.sendrecv(&[rank], right, 0, &mut halo, left, 0)?;"
        "assert_eq!(halo, [left]);"
    )]
    #[inline]
    pub fn sendrecv<S: Element, R: Element>(
        &self,
        data: &[S],
        to: usize,
        send_tag: u32,
        into: &mut [R],
        from: impl Into<Source>,
        recv_tag: impl Into<Tag>,
    ) -> Result<Status> {
        let _call = profile::begin(Function::Sendrecv, Some(&self.core), Some(size_of_val(data)), Some(to));
        let (to, (from, recv_tag)) = (self.destination(to)?, self.pattern(from, recv_tag)?);
        // SAFETY: both are borrowed until the call returns, `into` exclusively, and any bytes are an `R`.
        Status::of::<R>(unsafe { self.core.sendrecv((input(data), to, send_tag), (output(into), from, recv_tag)) }?)
    }

    /// Waits for a message that such a receive would take, and describes it without receiving it.
    ///
    /// Another thread may take that message first; [`recv_vec`](Self::recv_vec) has no such gap.
    ///
    #[doc = example!(
        "world.send(&[0.5; 3], rank, 0)?;"
        "assert_eq!(world.probe::<f64>(rank, 0)?.count, 3);"
        "# world.recv_vec::<f64>(rank, 0)?;"
    )]
    pub fn probe<T: Element>(&self, from: impl Into<Source>, tag: impl Into<Tag>) -> Result<Status> {
        let _call = profile::begin(Function::Probe, Some(&self.core), None, None);
        let (from, tag) = self.pattern(from, tag)?;
        Status::of::<T>(self.core.probe(from, tag)?)
    }

    /// A [`probe`](Self::probe) that does not wait.
    ///
    #[doc = example!("assert_eq!(world.iprobe::<u8>(rankwise::Source::Any, 0)?, None);")]
    pub fn iprobe<T: Element>(&self, from: impl Into<Source>, tag: impl Into<Tag>) -> Result<Option<Status>> {
        let (from, tag) = self.pattern(from, tag)?;
        self.core.iprobe(from, tag)?.map(Status::of::<T>).transpose()
    }

    /// Starts a [`send`](Self::send).
    ///
    #[doc = example!(
        "let send = world.isend(vec![0.5; 100_000], (rank + 1) % size, 0)?;"
        "let (arrived, _) = world.recv_vec::<f64>((rank + size - 1) % size, 0)?;"
        "assert_eq!(send.wait()?, arrived);"
    )]
    #[inline]
    pub fn isend<T: Element, B: Buffer<T>>(&self, data: B, to: usize, tag: u32) -> Result<Pending<B>> {
        self.isend_as(Mode::Standard, data, to, tag)
    }

    /// Starts an [`ssend`](Self::ssend).
    ///
    #[doc = example!(
        "let mut send = world.issend(vec![1], rank, 0)?;"
        "assert!(!send.test());"
        "world.recv(&mut [0], rank, 0)?;"
        "send.wait()?;"
    )]
    #[inline]
    pub fn issend<T: Element, B: Buffer<T>>(&self, data: B, to: usize, tag: u32) -> Result<Pending<B>> {
        self.isend_as(Mode::Synchronous, data, to, tag)
    }

    /// Starts a [`recv`](Self::recv). The room is the buffer's length, not a vector's capacity, and that length does not change.
    ///
    #[doc = example!(
        "let receive = world.irecv(vec![0; 4], rank, 0)?;"
        "world.send(&[7, 8], rank, 0)?;"
        "let (data, status) = receive.wait()?;"
        "assert_eq!((data, status.count), (vec![7, 8, 0, 0], 2));"
    )]
    #[inline]
    pub fn irecv<T: Element, B: Buffer<T>>(
        &self,
        mut into: B,
        from: impl Into<Source>,
        tag: impl Into<Tag>,
    ) -> Result<Pending<(B, Status)>> {
        let _call = profile::begin(Function::Irecv, Some(&self.core), Some(input(&into).count), None);
        let (from, tag) = self.pattern(from, tag)?;
        // SAFETY: the `Pending` keeps `into` until the receive has ended, and any bytes are a `T`.
        let request = unsafe { self.core.irecv_restorable(output(&mut into), from, tag) }?;
        Ok(Pending::with_callback(request, (into, Status { source: 0, tag: 0, count: 0 }), |(_, status), ended| {
            Status::of::<T>(ended).map(|found| *status = found)
        }))
    }
}
