//! Performance variables, which read the counters behind `RANKWISE_STATS`.

use std::sync::atomic::Ordering::Relaxed;

use rankwise_algorithms::{Algorithm, Collective};
use rankwise_device::{Layer, Traffic, Usage};

use super::Instance;

/// What a variable is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Subject {
    /// The length of a queue, which rises and falls.
    Queue,
    /// A count that only grows, of what transports have done.
    Transport,
    /// A count that only grows, of collective calls.
    Collective,
}

#[derive(Clone, Copy)]
enum Source {
    Plain(fn(&Instance) -> u64),
    /// Without an algorithm, all those of the layer count.
    Calls(Collective, Layer, Option<&'static str>),
}

/// A number that an instance keeps.
#[derive(Clone)]
pub struct Variable {
    /// No two have the same.
    pub name: String,
    /// What it counts.
    pub description: String,
    /// What it is about.
    pub subject: Subject,
    source: Source,
}

fn network_bytes(Traffic { provider, rails, .. }: Traffic, is_libfabric: bool) -> u64 {
    if provider.is_some() == is_libfabric { rails.iter().map(|(_, bytes)| bytes).sum() } else { 0 }
}

impl Variable {
    fn of_calls(collective: Collective, layer: Layer, algorithm: Option<&'static str>) -> Self {
        let (name, side) = (collective.name(), if layer == Layer::Device { "device" } else { "generic" });
        let (suffix, served) = match algorithm {
            Some(algorithm) => (format!("_{algorithm}"), format!("the {side} algorithm {algorithm}")),
            None => (String::new(), format!("any {side} algorithm")),
        };
        Self {
            name: format!("calls_{name}_{side}{suffix}"),
            description: format!("The program's calls of {name}, in any form, that {served} has served."),
            subject: Subject::Collective,
            source: Source::Calls(collective, layer, algorithm),
        }
    }

    /// Appends the variables that `known` lacks. That of one of the device's algorithms exists once `instance` has used it.
    pub fn discover(known: &mut Vec<Self>, instance: Option<&Instance>) {
        use Subject::{Queue, Transport};
        let plain = |name: &str, subject, description: &str, read| Self {
            name: name.into(),
            description: description.into(),
            subject,
            source: Source::Plain(read),
        };
        let fixed = [
            plain("posted_recvq_length", Queue, "Receives that wait for a message.", |it| {
                it.device().queue_lengths()[0] as u64
            }),
            plain("unexpected_recvq_length", Queue, "Messages that wait for a receive.", |it| {
                it.device().queue_lengths()[1] as u64
            }),
            plain("sent_bytes_shm", Transport, "Bytes put in shared memory.", |it| it.traffic().shm_bytes),
            plain("sent_bytes_ofi", Transport, "Bytes sent through libfabric.", |it| network_bytes(it.traffic(), true)),
            plain("sent_bytes_verbs", Transport, "Bytes sent through native verbs.", |it| {
                network_bytes(it.traffic(), false)
            }),
            plain("registration_hits", Transport, "Buffers found registered.", |it| it.traffic().registrations.hits),
            plain("registration_misses", Transport, "Buffers that had to be registered.", |it| {
                it.traffic().registrations.misses
            }),
            plain("rma_native", Transport, "One-sided operations done by an adapter or by this process.", |it| {
                it.device().rma_counters().native + it.0.mapped_operations.load(Relaxed)
            }),
            plain("rma_active_message", Transport, "One-sided operations done by their target.", |it| {
                it.device().rma_counters().active_message
            }),
        ];
        let layers = Collective::ALL.into_iter().flat_map(|it| [(it, Layer::Device, None), (it, Layer::Generic, None)]);
        let generic = Algorithm::all().map(|it| (it.collective(), Layer::Generic, Some(it.name())));
        let used = instance.map(|it| it.device().usage()).unwrap_or_default();
        let used =
            used.into_iter().map(|Usage { collective, layer, algorithm, .. }| (collective, layer, Some(algorithm)));
        let calls =
            layers.chain(generic).chain(used).map(|(it, layer, algorithm)| Self::of_calls(it, layer, algorithm));
        for variable in fixed.into_iter().chain(calls) {
            if known.iter().all(|it| it.name != variable.name) {
                known.push(variable);
            }
        }
    }

    /// Its value. Operations on mapped windows are counted only once a variable has been read, or for the statistics.
    pub fn read(&self, instance: &Instance) -> u64 {
        instance.0.counts_mapped_operations.store(true, Relaxed);
        match self.source {
            Source::Plain(read) => read(instance),
            Source::Calls(collective, layer, algorithm) => {
                let usage =
                    instance.device().usage().into_iter().filter(|it| (it.collective, it.layer) == (collective, layer));
                usage.filter(|it| algorithm.is_none_or(|name| name == it.algorithm)).map(|it| it.calls).sum()
            }
        }
    }
}
