//! Alltoall, alltoallv and alltoallw. In packed bytes, the last two are one problem.

mod brucks;
mod direct;
mod ring;

use crate::pattern::Blocks;
use crate::registry::Param::{Batch, BufferPerPeer, Radix, Window};
use crate::registry::Restriction::{InPlace, NotInPlace};
use crate::registry::{Knob, Row};
use crate::{Builder, Call};

const DIRECT_COST: &str = "(p-1) α + nβ";
const THROTTLE: Knob = Knob::new(Window, "ALLTOALL_THROTTLE", 32);

const SCATTERED: Row = Row::new(
    "scattered",
    direct::scattered,
    "Straight to each rank, many at once, each from its own start.",
    DIRECT_COST,
)
.blocking_needs(&[NotInPlace])
.knobs(&[THROTTLE]);
const BLOCKED: Row = SCATTERED.named("blocked");
const PAIRWISE: Row = Row::new("pairwise", direct::pairwise, "Straight to each rank, one at a time.", DIRECT_COST)
    .blocking_needs(&[NotInPlace]);
const REPLACE: Row =
    Row::new("pairwise_sendrecv_replace", direct::replace, "Pairs swap blocks through a bounded buffer.", DIRECT_COST)
        .needs(&[InPlace]);
const BETWEEN_GROUPS: Row = PAIRWISE.named("pairwise_exchange").blocking_needs(&[]).inter();
const BRUCKS: Row = Row::new(
    "brucks",
    brucks::plan,
    "Blocks are forwarded in bundles, one digit of their distance a round.",
    "log_k p ((k-1) α + nβ (k-1)/k)",
)
.blocking_needs(&[NotInPlace]);

pub(super) const TABLE: &[Row] = &[
    SCATTERED.knobs(&[
        THROTTLE.nonblocking("IALLTOALL_SCATTERED_OUTSTANDING_TASKS", 64),
        Knob::unnamed(Batch).nonblocking("IALLTOALL_SCATTERED_BATCH_SIZE", 4),
    ]),
    SCATTERED.named("permuted_sendrecv"),
    PAIRWISE,
    BRUCKS.knobs(&[
        Knob::unnamed(Radix).tsp("IALLTOALL_BRUCKS_KVAL", 2),
        Knob::unnamed(BufferPerPeer).tsp("IALLTOALL_BRUCKS_BUFFER_PER_NBR", 0),
    ]),
    Row { build: brucks::overlapped_plan, ..BRUCKS }
        .named("k_brucks")
        .knobs(&[Knob::radix("ALLTOALL_BRUCKS_KVAL", "IALLTOALL_BRUCKS_KVAL")]),
    Row::new("ring", ring::plan, "Whole buffers travel round a ring.", "(p-1)(α + nβ)").blocking_needs(&[NotInPlace]),
    REPLACE,
    REPLACE.named("inplace"),
    BETWEEN_GROUPS,
];

pub(super) const V_TABLE: &[Row] = &[
    SCATTERED.knobs(&[
        THROTTLE.nonblocking("IALLTOALLV_SCATTERED_OUTSTANDING_TASKS", 64),
        Knob::unnamed(Batch).nonblocking("IALLTOALLV_SCATTERED_BATCH_SIZE", 4),
    ]),
    BLOCKED,
    PAIRWISE.named("pairwise_exchange"),
    REPLACE,
    REPLACE.named("inplace"),
    BETWEEN_GROUPS,
];

pub(super) const W_TABLE: &[Row] = &[SCATTERED, BLOCKED, REPLACE, REPLACE.named("inplace"), BETWEEN_GROUPS];

/// The blocks to send and those to receive. In place, the former are a copy.
fn arguments(call: &Call, plan: &mut Builder) -> (Blocks, Blocks) {
    let incoming = call.recv_blocks(call.far_size());
    if !call.key.in_place {
        return (call.send_blocks(call.far_size()), incoming);
    }
    let copy = plan.scratch(incoming.span.len);
    plan.copy(copy, incoming.span);
    (incoming.over(copy), incoming)
}
