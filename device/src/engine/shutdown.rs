//! The engine's part in finalize.

use super::Engine;
use crate::Error;
use crate::protocol::{Phase, Unreceived};
use crate::team::{Channel, name_of};

/// How many kinds of unreceived message a warning names.
const MOST_NAMED: usize = 4;

impl Engine {
    /// Lets peers refuse the sends that they will never receive. The program can start no send after this.
    pub fn begin_finalize(&mut self) {
        self.machinery.protocol.begin_finalize(&mut self.machinery.routes);
    }

    /// Whether no peer is owed anything. What a transport has for a peer that is lost may never leave.
    pub(crate) fn is_drained(&mut self) -> bool {
        let is_sent = self.post.is_sent(&mut self.machinery);
        let super::Machinery { protocol, routes, .. } = &self.machinery;
        is_sent && self.at_work == 0 && protocol.is_drained() && (routes.is_drained() || self.mourned > 0)
    }

    /// Whether the transports have nothing left to send, even to peers that are lost.
    pub(crate) fn is_quiet(&self) -> bool {
        self.machinery.routes.is_drained()
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.machinery.protocol.phase == Phase::Closed
    }

    /// Closes the network. Returns a warning if messages were never received.
    ///
    /// Unless all ranks `have_met`, frames may still be arriving, and the network is only left unused.
    pub(crate) fn close(&mut self, have_met: bool) -> Option<String> {
        // rxm crashes if its endpoint is closed over a frame that has arrived and has not been polled.
        while self.progress() {}
        self.closed = Some(self.traffic());
        // After a failure, messages that nobody receives are to be expected.
        let is_sound = self.mourned == 0 && !self.machinery.executor.has_verdicts();
        let super::Machinery { routes, protocol, executor, .. } = &mut self.machinery;
        std::mem::forget(routes.network.take_if(|_| !have_met));
        routes.network = None;
        let unreceived = protocol.close();
        executor.close(protocol, routes);
        (is_sound && !unreceived.is_empty()).then(|| describe(protocol.me(), &unreceived))
    }

    /// Fails whatever other threads still wait for, once the engine is [closed](Self::close) with this `have_met`.
    pub(crate) fn fail_unfinished(&mut self, have_met: bool) {
        self.machinery.protocol.fail_unfinished(have_met);
        for id in self.communicators.ids() {
            if self.communicators.get(id).is_some() {
                self.communicators[id].overrides.condemn(&Error::Finalized, &mut self.shared);
            }
        }
        while self.progress() {}
    }
}

fn describe(me: u32, unreceived: &Unreceived) -> String {
    let messages = |count: u64| if count == 1 { "1 message".to_owned() } else { format!("{count} messages") };
    let named = unreceived.iter().take(MOST_NAMED).map(|(&(channel, sender, tag), &(count, bytes))| {
        let place = match Channel::context_of(channel) {
            context if channel == Channel::Claimed.of(context) => "that a matched probe took".to_owned(),
            context => format!("on {}", name_of(context)),
        };
        format!("{} from rank {sender} with tag {tag} {place} ({bytes} bytes)", messages(count))
    });
    let others: u64 = unreceived.values().skip(MOST_NAMED).map(|&(count, _)| count).sum();
    let list: Vec<_> = named.chain((others > 0).then(|| format!("{others} more"))).collect();
    format!("rank {me} finalized without receiving {}; give every send a matching receive", list.join(", "))
}
