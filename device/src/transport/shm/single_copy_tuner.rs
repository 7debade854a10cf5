//! The choice between one copy of a long message and two, by timing both on the receiver.
//!
//! Two copies use both cores, unless the sender's is busy receiving. One copy costs the kernel a walk of the page tables,
//! unless the memory is mapped, and may find the data in the receiver's cache. Each of these cases has its own estimate.

use std::time::Instant;

use super::cost_estimate::CostEstimate;

/// Lengths fall into this many classes, each four times as long as the one before.
const LENGTH_CLASSES: usize = 5;
/// One copy leaves the sender's buffer in the receiver's cache, which slows the sender's next write of it.
const MARGIN: u32 = 5;

/// What is known of a long message when its way is chosen.
pub(super) struct LongMessage {
    pub(super) len: usize,
    /// Whether this process is sending a long message too.
    pub(super) is_sending: bool,
    pub(super) is_mapped: bool,
}

impl LongMessage {
    fn case(&self) -> usize {
        let class = ((self.len >> 16).max(1).ilog2() as usize / 2).min(LENGTH_CLASSES - 1);
        4 * class + 2 * usize::from(self.is_sending) + usize::from(self.is_mapped)
    }
}

/// A single copy that is being timed.
#[derive(Clone, Copy)]
pub(super) struct Timing {
    case: usize,
    started: Instant,
}

/// The messages that are arriving in frames. They share the FIFO, so they are timed together.
struct Frames {
    timing: Option<Timing>,
    bytes: usize,
    /// What the transport's count of received bytes will be once they have all arrived.
    end: u64,
}

pub(super) struct SingleCopyTuner {
    estimates: [CostEstimate; 4 * LENGTH_CLASSES],
    frames: Option<Frames>,
}

impl Default for SingleCopyTuner {
    fn default() -> Self {
        Self { estimates: [CostEstimate::new(4, MARGIN); _], frames: None }
    }
}

impl SingleCopyTuner {
    /// `Some` for a single copy, with what to [record](Self::record) of it. The transport has `received` so many bytes.
    pub(super) fn choose(&mut self, message: LongMessage, received: u64) -> Option<Option<Timing>> {
        let (len, case) = (message.len, message.case());
        if let Some(frames) = &mut self.frames {
            (frames.bytes, frames.end) = (frames.bytes + len, frames.end + len as u64);
            return None;
        }
        let (is_single, started) = self.estimates[case].choose();
        let timing = started.map(|started| Timing { case, started });
        if !is_single {
            self.frames = Some(Frames { timing, bytes: len, end: received + len as u64 });
        }
        is_single.then_some(timing)
    }

    /// The same among processes that wait for cores. The time of two copies would mostly be the scheduler's, so they count as
    /// twice the `cost_of_copy`.
    pub(super) fn choose_by_work(&mut self, message: &LongMessage, cost_of_copy: u32) -> Option<Option<Timing>> {
        let case = message.case();
        self.estimates[case].set_usual_cost(cost_of_copy.saturating_mul(2));
        let (is_single, started) = self.estimates[case].choose();
        is_single.then_some(started.map(|started| Timing { case, started }))
    }

    /// A single copy of `len` bytes has ended.
    pub(super) fn record(&mut self, timing: Option<Timing>, len: usize) {
        timing.inspect(|&Timing { case, started }| self.estimates[case].record(true, started, len));
    }

    /// Frames have arrived, and the transport has now `received` so many bytes.
    #[inline(always)]
    pub(super) fn note_frames(&mut self, received: u64) {
        if let Some(Frames { timing: Some(Timing { case, started }), bytes, .. }) =
            self.frames.take_if(|it| received >= it.end)
        {
            self.estimates[case].record(false, started, bytes);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    const LEN: usize = 1 << 20;

    /// How many of 640 messages are copied once, if one copy and two take so many milliseconds.
    fn single_copies(tuner: &mut SingleCopyTuner, is_sending: bool, [one, two]: [u64; 2]) -> usize {
        let backdated = |timing: Timing, by| Timing { started: timing.started - Duration::from_millis(by), ..timing };
        let receive = |_: &u32| {
            let choice = tuner.choose(LongMessage { len: LEN, is_sending, is_mapped: false }, 0);
            choice.inspect(|timing| tuner.record(timing.map(|timing| backdated(timing, one)), LEN));
            tuner.frames.iter_mut().for_each(|it| it.timing = it.timing.map(|timing| backdated(timing, two)));
            tuner.note_frames(LEN as u64);
            choice.is_some()
        };
        (0..640).filter(receive).count()
    }

    #[test]
    fn an_exchange_and_a_message_one_way_each_get_the_quicker_way() {
        let mut tuner = SingleCopyTuner::default();
        let mut both = || [single_copies(&mut tuner, true, [100, 200]), single_copies(&mut tuner, false, [100, 70])];
        both();
        let [exchanged, one_way] = both();
        assert!(exchanged > 600 && one_way < 40, "{exchanged} and {one_way}");
    }
}
