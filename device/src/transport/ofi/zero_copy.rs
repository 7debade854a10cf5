//! Operations on the program's own buffers: RDMA reads, writes and atomics, and tagged sends and receives.

use std::collections::BTreeSet;
use std::ffi::c_void;
use std::time::{Duration, Instant};

use libfabric_sys as sys;
use rustc_hash::FxHashMap;

use super::endpoint::{Context, Endpoint, MemoryRegion, Purpose};
use super::fid::call;
use crate::peer::{Cause, PeerId};
use crate::transport::rail::Local;
use crate::transport::{AtomicOperation, Handler, Posted, Rdma, RemoteAddress, Token};

/// How long the provider has to fail an operation whose peer is lost.
pub(super) const FAILING_TIME: Duration = Duration::from_secs(2);

#[derive(Clone, Copy)]
pub(super) enum Kind {
    Rdma(Rdma, RemoteAddress),
    Send { tag: u64 },
    Receive { tag: u64 },
}

/// The state of a token. It is kept for the token's next operation.
struct Operation {
    /// It must not move.
    context: Box<Context>,
    /// `None` while the provider has no operation under this token.
    in_flight: Option<(PeerId, Kind)>,
}

#[derive(Default)]
pub(super) struct Operations {
    operations: FxHashMap<Token, Operation>,
    /// How many tagged receives have been posted, so that no late send can match another than its own.
    receives: u64,
    /// The same for eager tagged sends. It wraps, since those of one sender match in order.
    eager_sends: u16,
    /// The operations in flight whose peers have failed, and since when.
    aborted: FxHashMap<Token, Instant>,
    /// The peers that have died, or whose connections the provider has reported broken.
    disconnected: BTreeSet<PeerId>,
    /// Those of them from which nothing more can arrive.
    silent: BTreeSet<PeerId>,
    /// The contexts of operations that were released without a completion. The provider may use them until it is closed.
    #[expect(clippy::vec_box, reason = "a context must not move")]
    released: Vec<Box<Context>>,
    /// The bytes that have been sent with a tag, or written.
    pub(super) sent_bytes: u64,
}

impl Operations {
    /// A tag that no other receive has, and that an outsider cannot guess.
    pub(super) fn next_tag(&mut self, endpoint: &Endpoint) -> u64 {
        self.receives += 1;
        (self.receives ^ endpoint.key.derive(2)) & endpoint.info.tag_mask()
    }

    /// A tag that [`next_tag`](Self::next_tag) never gives, and that no other sender has.
    pub(super) fn next_eager_tag(&mut self, endpoint: &Endpoint, me: PeerId) -> u64 {
        self.eager_sends = self.eager_sends.wrapping_add(1);
        let number = 1 << 47 | u64::from(me.number()) << 16 | u64::from(self.eager_sends);
        (number ^ endpoint.key.derive(2)) & endpoint.info.tag_mask()
    }

    pub(super) fn post(
        &mut self,
        endpoint: &mut Endpoint,
        peer: PeerId,
        kind: Kind,
        (buffer, region): Local<MemoryRegion>,
        token: Token,
    ) -> Result<Posted, Cause> {
        let address = match kind {
            Kind::Receive { .. } => Some(sys::FI_ADDR_UNSPEC),
            _ => endpoint.address(peer)?,
        };
        let Some(address) = address else { return Ok(Posted::NoRoom) };
        let operation = self.operations.entry(token).or_insert_with(|| Operation {
            context: Box::new(Context::new(Purpose::ZeroCopy { token })),
            in_flight: None,
        });
        assert!(operation.in_flight.is_none(), "a token has one operation at a time");
        let (start, len, descriptor) =
            (buffer.start().cast::<c_void>(), buffer.len(), MemoryRegion::descriptor(region));
        let (raw, context) = (endpoint.raw(), operation.context.raw());
        // SAFETY: the buffer is an `IoVec`'s, which stays valid while this operation lasts, and the context is boxed and
        // kept until the endpoint is shut.
        let code = unsafe {
            match kind {
                Kind::Rdma(Rdma::Read, RemoteAddress { address: at, rkey }) => {
                    call!(raw, rma.read(start, len, descriptor, address, at, rkey, context))
                }
                Kind::Rdma(Rdma::Write, RemoteAddress { address: addr, rkey: key }) => {
                    let (local, remote) =
                        (libc::iovec { iov_base: start, iov_len: len }, sys::fi_rma_iov { addr, len, key });
                    let mut descriptor = descriptor;
                    let message = sys::fi_msg_rma {
                        msg_iov: &raw const local,
                        desc: &raw mut descriptor,
                        iov_count: 1,
                        addr: address,
                        rma_iov: &raw const remote,
                        rma_iov_count: 1,
                        context,
                        data: 0,
                    };
                    call!(raw, rma.writemsg(&raw const message, sys::FI_COMPLETION | sys::FI_DELIVERY_COMPLETE))
                }
                Kind::Rdma(Rdma::Atomic(atomic), RemoteAddress { address: at, rkey }) => {
                    assert!(len >= 3 * size_of::<u64>(), "an atomic has room for its operands");
                    let (operand, compared) = (start.cast::<u64>().add(1), start.cast::<u64>().add(2));
                    let (d, of) = (descriptor, sys::FI_UINT64);
                    match atomic {
                        AtomicOperation::FetchAndAdd(term) => {
                            operand.write_unaligned(term);
                            let (operand, op) = (operand.cast(), sys::FI_SUM);
                            call!(raw, atomic.readwrite(operand, 1, d, start, d, address, at, rkey, of, op, context))
                        }
                        AtomicOperation::CompareAndSwap(old, new) => {
                            operand.write_unaligned(new);
                            compared.write_unaligned(old);
                            let (new, old, op) = (operand.cast(), compared.cast(), sys::FI_CSWAP);
                            call!(
                                raw,
                                atomic.compwrite(new, 1, d, old, d, start, d, address, at, rkey, of, op, context)
                            )
                        }
                    }
                }
                Kind::Send { tag } => call!(raw, tagged.send(start, len, descriptor, address, tag, context)),
                Kind::Receive { tag } => call!(raw, tagged.recv(start, len, descriptor, address, tag, 0, context)),
            }
        };
        if !endpoint.posted(code)? {
            return Ok(Posted::NoRoom);
        }
        operation.in_flight = Some((peer, kind));
        self.sent_bytes += if matches!(kind, Kind::Send { .. } | Kind::Rdma(Rdma::Write, _)) { len as u64 } else { 0 };
        Ok(Posted::InFlight)
    }

    pub(super) fn complete(&mut self, token: Token, result: Result<(), Cause>, handler: &mut impl Handler) {
        let operation = self.operations.get_mut(&token).and_then(|operation| operation.in_flight.take());
        let (peer, _) = operation.expect("only an operation in flight completes");
        let was_aborted = self.has_aborted() && self.aborted.remove(&token).is_some();
        if result.is_err() && !was_aborted {
            self.note_disconnection(peer);
        }
        handler.on_completion(token, result);
    }

    pub(super) fn abort(&mut self, endpoint: &Endpoint, token: Token) {
        let Some(Operation { context, in_flight: Some((_, kind)) }) = self.operations.get_mut(&token) else { return };
        if let Kind::Receive { .. } = kind {
            // SAFETY: the context is that of a posted receive, and is kept until the endpoint is shut.
            let _ = unsafe { call!(endpoint.raw(), ops.cancel(context.raw())) };
        }
        self.aborted.entry(token).or_insert_with(Instant::now);
    }

    pub(super) fn has_aborted(&self) -> bool {
        !self.aborted.is_empty()
    }

    pub(super) fn note_disconnection(&mut self, peer: PeerId) {
        self.disconnected.insert(peer);
    }

    pub(super) fn has_disconnections(&self) -> bool {
        !self.disconnected.is_empty()
    }

    /// Notes that nothing more can arrive from `peer`, once the provider has read what its sockets hold.
    pub(super) fn note_silence(&mut self, peer: PeerId) {
        self.silent.insert(peer);
    }

    /// Ends the aborted operations that the provider has had time to fail, and has not.
    ///
    /// rxm moves a long tagged message by a rendezvous of its own. When the connection breaks it forgets the operations that
    /// wait for the peer's next step, and `fi_cancel` does not find them. The same goes for its atomics. An operation that
    /// writes to the program's memory is released once its peer is silent, and any other once its peer is disconnected.
    pub(super) fn release_stuck(&mut self, handler: &mut impl Handler) {
        let is_stuck = |token: &Token, since: &mut Instant| {
            let (peer, kind) = self.operations[token].in_flight.expect("an aborted operation is in flight");
            let only_reads = matches!(kind, Kind::Send { .. } | Kind::Rdma(Rdma::Write | Rdma::Atomic(_), _));
            let gone = if only_reads { &self.disconnected } else { &self.silent };
            since.elapsed() > FAILING_TIME && gone.contains(&peer)
        };
        for (token, _) in self.aborted.extract_if(is_stuck).collect::<Vec<_>>() {
            let mut context = self.operations.remove(&token).expect("it was found just now").context;
            context.purpose = Purpose::Released;
            self.released.push(context);
            handler.on_completion(token, Err("the provider has dropped the transfer".to_owned()));
        }
    }
}
