//! Scans along a chain, in chunks, for long vectors: each rank receives, reduces and sends the vector once, and all
//! work at the same time once the pipeline has filled.

use crate::pattern::{Blocks, Slots};
use crate::registry::Param::ChunkSize;
use crate::registry::Params;
use crate::{Builder, Call, Side};

pub(super) fn scan(call: &Call, params: &Params, plan: &mut Builder) {
    let (previous, next, inputs) = link(call, params);
    for (input, output) in inputs.iter().zip(inputs.over(call.output()).iter()) {
        if let Some(previous) = previous {
            plan.recv_reduce(previous, output, input, Side::Left);
        }
        if let Some(next) = next {
            plan.send(next, if previous.is_some() { output } else { input });
        }
    }
    if previous.is_none() {
        plan.copy(call.output(), call.input());
    }
}

pub(super) fn exscan(call: &Call, params: &Params, plan: &mut Builder) {
    let (previous, next, inputs) = link(call, params);
    let mut totals = Slots::new(Slots::PIPELINE, inputs.iter().next().map_or(0, |chunk| chunk.len));
    for (turn, (input, output)) in (0..).zip(inputs.iter().zip(inputs.over(call.output()).iter())) {
        match (previous, next) {
            (Some(previous), Some(next)) => {
                let total = totals.get(plan, turn, input.len);
                let own = if input == output { total } else { input };
                plan.copy(own, input);
                plan.recv(previous, output);
                plan.reduce(total, output, own);
                plan.send(next, total);
            }
            (Some(previous), None) => _ = plan.recv(previous, output),
            (None, Some(next)) => _ = plan.send(next, input),
            (None, None) => {}
        }
    }
}

/// The ranks before and after the caller, and its input in chunks.
fn link(call: &Call, params: &Params) -> (Option<u32>, Option<u32>, Blocks) {
    let me = call.group.rank;
    let chunks = Blocks::chunks(call.input(), params.get(ChunkSize), call.element_bytes(), 1);
    (me.checked_sub(1), (me + 1 < call.group.size()).then_some(me + 1), chunks)
}
