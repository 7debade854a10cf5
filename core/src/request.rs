//! Operations in flight, and those that can be started again and again.

use std::mem::ManuallyDrop;

use rankwise_device::{self as device, Device, Engine, Fate, Outcome};

use crate::collective::Recipe;
use crate::point_to_point::Message;
use crate::staging::Epilogue;
use crate::{Error, Result};
use crate::{Source, progress};

/// How an operation ended. All but a receive's are empty: from any source, with any tag and no bytes.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use = "it may hold an error"]
pub struct Status {
    /// The sender.
    pub source: Source,
    /// The message's tag.
    pub tag: Option<u32>,
    /// The packed bytes received.
    pub bytes: usize,
    /// Whether the receive was cancelled.
    pub cancelled: bool,
    /// What went wrong. A truncated receive still has its source, tag and bytes.
    pub error: Option<Error>,
}

impl Status {
    /// That of a send, or of a request that is not active.
    pub const EMPTY: Self = Self { source: Source::Any, tag: None, bytes: 0, cancelled: false, error: None };

    /// Itself, or its error.
    #[inline]
    pub fn result(mut self) -> Result<Self> {
        self.error.take().map_or(Ok(self), Err)
    }

    #[inline(always)]
    pub(crate) fn of(kind: Kind, outcome: Outcome) -> Self {
        let Outcome { rank, tag, bytes, fate, error } = outcome;
        let cancelled = fate == Fate::Cancelled;
        let (source, tag) = match kind {
            Kind::Receive if !cancelled => (Source::Rank(rank), Some(tag)),
            Kind::NullReceive => (Source::Null, None),
            _ => (Source::Any, None),
        };
        Self { source, tag, bytes, cancelled, error: error.map(|error| Error::from_device(&error)) }
    }
}

/// What a status says of an operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(usize)] // for the same reason as `Fate`
pub(crate) enum Kind {
    Receive,
    NullReceive,
    Other,
}

/// An operation that has been started.
///
/// Dropping a send or a receive lets it go on unobserved, so its buffer stays under contract. Dropping a collective waits.
#[must_use = "an operation ends only when it is waited for or tested"]
pub struct Request {
    pub(crate) device: &'static Device,
    inner: ManuallyDrop<device::Request>,
    kind: Kind,
    epilogue: Option<Box<Epilogue>>,
}

/// Looks at requests from inside [`Runtime::wait_until`](crate::Runtime::wait_until) or `test`.
pub struct Poll<'a>(pub(crate) &'a Engine);

impl Poll<'_> {
    /// Whether [`Request::wait`] would return at once.
    #[inline]
    pub fn is_complete(&self, request: &Request) -> bool {
        self.0.is_done(&request.inner)
    }
}

impl Request {
    #[inline(always)]
    pub(crate) fn new(
        device: &'static Device,
        inner: device::Request,
        kind: Kind,
        epilogue: Option<Box<Epilogue>>,
    ) -> Self {
        Self { device, inner: ManuallyDrop::new(inner), kind, epilogue }
    }

    /// One that could not start, because a buffer could not be staged.
    #[cold]
    pub(crate) fn failed(device: &'static Device, error: &Error) -> Self {
        Self::new(device, device::Request::done(Outcome::default()), Kind::Other, Some(Epilogue::failed(error.clone())))
    }

    /// Whether [`wait`](Self::wait) would return at once. It makes no progress.
    pub fn has_ended(&self) -> bool {
        self.device.with(|engine| engine.is_done(&self.inner))
    }

    /// Makes progress once. Returns whether [`wait`](Self::wait) would now return at once.
    #[inline]
    pub fn test(&self) -> bool {
        self.device.test(|engine| engine.is_done(&self.inner).then_some(())).is_some()
    }

    /// Waits for the operation to end. Once this returns, even with an error, nothing touches its buffers.
    #[inline(always)]
    pub fn wait(self) -> Status {
        let mut this = ManuallyDrop::new(self);
        // SAFETY: `this` is not dropped, and its request is not used again.
        let inner = unsafe { ManuallyDrop::take(&mut this.inner) };
        this.conclude(inner)
    }

    /// As [`wait`](Self::wait), for all of a blocking call, which advances the other operations even if this one has ended.
    #[inline(always)]
    pub fn complete(self) -> Status {
        let (device, status) = (self.device, self.wait());
        device.advance_others();
        status
    }

    #[inline(always)]
    fn conclude(&mut self, inner: device::Request) -> Status {
        let outcome = inner.into_outcome().unwrap_or_else(|inner| self.device.finish(inner));
        let staging = self
            .epilogue
            .take()
            .and_then(|epilogue| unstage(self.device, epilogue, outcome.bytes, outcome.error.is_some()));
        let status = Status::of(self.kind, outcome);
        Status { error: status.error.or(staging), ..status }
    }

    /// Ends a send or a receive that has not matched; its status then says so. Any other operation goes on.
    pub fn cancel(&self) {
        self.device.with(|engine| engine.cancel(&self.inner));
    }

    /// Gives it up if it is a receive, since nobody will look at what arrives.
    pub fn withdraw(&self) {
        self.device.with(|engine| self.withdraw_in(engine));
    }

    pub(crate) fn withdraw_in(&self, engine: &mut Engine) {
        if self.kind == Kind::Receive {
            engine.give_up(&self.inner);
        }
    }

    /// Has the engine report `token` when it has ended. Returns `false` if it has already.
    pub(crate) fn watch_in(&self, engine: &mut Engine, token: u64) -> bool {
        engine.watch(&self.inner, token)
    }
}

/// Ends the staging of an operation's buffers, and returns what has gone wrong with that.
#[inline(never)]
fn unstage(device: &Device, epilogue: Box<Epilogue>, bytes: usize, has_failed: bool) -> Option<Error> {
    if epilogue.of_message {
        progress::sweep(device);
    }
    epilogue.run(bytes, has_failed).err()
}

impl Drop for Request {
    fn drop(&mut self) {
        // SAFETY: the request is not used again.
        let inner = unsafe { ManuallyDrop::take(&mut self.inner) };
        if let Some(epilogue) = self.epilogue.take_if(|epilogue| epilogue.of_message) {
            return Self::new(self.device, inner, self.kind, Some(epilogue)).abandon(Box::new(()));
        }
        let unfinished =
            if self.epilogue.is_some() { Some(inner) } else { self.device.with(|engine| engine.disown(inner)) };
        if let Some(collective) = unfinished {
            let _ = self.conclude(collective);
        }
    }
}

/// An operation that is set up once and started many times. It outlives its communicator, datatypes and operation.
pub struct Persistent {
    pub(crate) device: &'static Device,
    pub(crate) what: Repeatable,
}

pub(crate) enum Repeatable {
    Message(Message),
    Collective(Box<Recipe>),
}

impl Persistent {
    /// Starts it.
    ///
    /// # Safety
    /// The buffer contract, for the buffers that it was made with. Its last start has ended.
    pub unsafe fn start(&self) -> Request {
        match &self.what {
            Repeatable::Message(message) => message.clone().request(self.device),
            Repeatable::Collective(recipe) => recipe.start(self.device),
        }
    }
}
