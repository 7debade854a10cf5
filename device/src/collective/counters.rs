//! Which algorithm served each of the program's collective calls.

use rankwise_algorithms::Collective;

/// A side of the gate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layer {
    /// An override.
    Device,
    /// A plan of the generic layer.
    Generic,
}

/// How often one algorithm served one collective.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Usage {
    /// The collective, in any form.
    pub collective: Collective,
    /// Whose algorithm it is.
    pub layer: Layer,
    /// The algorithm.
    pub algorithm: &'static str,
    /// The number of calls, or of starts of a persistent one.
    pub calls: u64,
}

#[derive(Default)]
pub(crate) struct Counters([Vec<Usage>; Collective::ALL.len()]);

impl Counters {
    #[inline(always)]
    pub(crate) fn count(&mut self, collective: Collective, layer: Layer, algorithm: &'static str) {
        let seen = &mut self.0[collective as usize];
        match seen.iter_mut().find(|usage| std::ptr::eq(usage.algorithm, algorithm)) {
            Some(usage) => usage.calls += 1,
            None => seen.push(Usage { collective, layer, algorithm, calls: 1 }),
        }
    }

    /// Counting goes by the address of a name, of which there may be several copies, so these are merged here.
    pub(crate) fn usage(&self) -> Vec<Usage> {
        let mut usage = self.0.concat();
        usage.sort_by_key(|usage| (usage.collective, usage.algorithm));
        usage.dedup_by(|later, kept| {
            let same = Usage { calls: kept.calls, ..*later } == *kept;
            kept.calls += if same { later.calls } else { 0 };
            same
        });
        usage
    }
}
