//! The variables of libfabric's that Rankwise sets, for as long as it takes libfabric to read them: during its searches.
//!
//! libfabric offers no other way to set these. A variable that the user has set is left alone, unless it says otherwise.

use std::env;
use std::ffi::OsString;

use crate::transport::adapters::Adapters;

/// The variables for libfabric's own registration cache, each with the value that turns it off.
const CACHE_OFF: [(&str, &str); 2] = [("FI_MR_CACHE_MAX_COUNT", "0"), ("FI_MR_CACHE_MONITOR", "disabled")];
/// libfabric's own default for `FI_UNIVERSE_SIZE`.
const LARGEST_UNIVERSE: u32 = 1024;
/// rxm posts 128 receives for each peer, or 4096 to a shared receive queue, which takes less above this many peers.
const MOST_WITHOUT_SHARED_QUEUE: u32 = 32;

/// Reads a variable.
type LookUp<'a> = &'a dyn Fn(&str) -> Option<OsString>;

/// Whether the environment asks for libfabric's cache, if it speaks of it at all.
pub(super) fn is_cache_requested(get: LookUp) -> Option<bool> {
    let requests = CACHE_OFF.into_iter().filter_map(|(name, off)| Some(get(name)? != off));
    requests.reduce(|one, other| one && other).or_else(|| get("FI_MR_CACHE_MAX_SIZE").map(|size| size != "0"))
}

/// What the variables depend on.
pub(super) struct Needs {
    pub(super) adapters: Adapters,
    pub(super) processes: u32,
    pub(super) offloads: bool,
    /// Whether Rankwise's own registration cache can learn of memory that is freed.
    pub(super) can_watch_memory: bool,
    /// The size for rxm's eager buffers, if it is not the default.
    pub(super) rxm_buffer_bytes: Option<usize>,
}

impl Needs {
    /// Two caches would hold each buffer twice, and compete to watch it. libfabric's may also patch `munmap`, which is why
    /// it works where ours cannot. And cxi registers a read's destination itself, where only libfabric's can keep it.
    fn turns_cache_off(&self, get: LookUp) -> bool {
        self.adapters.has_rdma
            && !self.adapters.has_cxi
            && self.can_watch_memory
            && is_cache_requested(get) != Some(true)
    }

    fn variables(&self, get: LookUp) -> Vec<(&'static str, String)> {
        let mut variables =
            Vec::from_iter(self.rxm_buffer_bytes.map(|bytes| ("FI_OFI_RXM_BUFFER_SIZE", bytes.to_string())));
        if self.adapters.has_rdma {
            // rxm sizes the adapter's completion queue for this many peers, and the default is more than some adapters hold.
            variables.push(("FI_UNIVERSE_SIZE", self.processes.min(LARGEST_UNIVERSE).to_string()));
            variables.extend((self.processes > MOST_WITHOUT_SHARED_QUEUE).then(|| ("FI_OFI_RXM_USE_SRX", "1".into())));
        }
        variables.retain(|(name, _)| get(name).is_none());
        if self.turns_cache_off(get) {
            variables.extend(CACHE_OFF.map(|(name, off)| (name, off.to_owned())));
        }
        // From 1.18 on, rxm's collectives live in a helper provider, which a list of providers hides unless it names it.
        let list = get("FI_PROVIDER").and_then(|list| list.into_string().ok());
        let list = list.filter(|list| self.offloads && !list.is_empty() && !list.starts_with('^'));
        variables.extend(list.map(|list| ("FI_PROVIDER", format!("{list},off_coll"))));
        variables
    }

    /// Sets the variables until the result is dropped.
    pub(super) fn set_variables(&self) -> Vec<TemporaryVariable> {
        let set = |(name, value)| {
            let variable = TemporaryVariable(name, env::var_os(name));
            // SAFETY: Rust's own readers take a lock. A C thread in getenv at this instant is at risk, so a variable is set
            // only for an RDMA adapter, or for offload that was asked for.
            unsafe { env::set_var(name, value) };
            variable
        };
        self.variables(&|name| env::var_os(name)).into_iter().map(set).collect()
    }
}

/// A variable's name, and the value that it gets back when this is dropped.
pub(super) struct TemporaryVariable(&'static str, Option<OsString>);

impl Drop for TemporaryVariable {
    fn drop(&mut self) {
        // SAFETY: this has the same one risk as setting it: a C thread in getenv at this instant.
        unsafe { self.1.as_ref().map_or_else(|| env::remove_var(self.0), |value| env::set_var(self.0, value)) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const INFINIBAND: Adapters = Adapters { has_rdma: true, has_cxi: false, has_efa: false };

    /// The variables for a job whose user has set those in `given`, as `NAME=VALUE` with spaces between them.
    fn variables(adapters: Adapters, processes: u32, given: &str) -> String {
        let get =
            |name: &str| given.split(' ').find_map(|pair| Some(pair.strip_prefix(name)?.strip_prefix('=')?.into()));
        let variables = Needs { adapters, processes, offloads: false, can_watch_memory: true, rxm_buffer_bytes: None }
            .variables(&get);
        Vec::from_iter(variables.iter().map(|(name, value)| format!("{name}={value}"))).join(" ")
    }

    #[test]
    fn a_host_without_an_adapter_needs_none() {
        assert_eq!(variables(Adapters::default(), 4096, "FI_PROVIDER=tcp"), "");
    }

    #[test]
    fn a_large_job_shares_its_receives_and_bounds_its_completion_queue() {
        let cache = "FI_MR_CACHE_MAX_COUNT=100";
        assert_eq!(variables(INFINIBAND, 8, cache), "FI_UNIVERSE_SIZE=8");
        assert_eq!(variables(INFINIBAND, 4096, cache), "FI_UNIVERSE_SIZE=1024 FI_OFI_RXM_USE_SRX=1");
        assert_eq!(variables(INFINIBAND, 4096, &format!("{cache} FI_UNIVERSE_SIZE=9 FI_OFI_RXM_USE_SRX=0")), "");
    }

    #[test]
    fn libfabrics_cache_stays_on_where_memory_cannot_be_watched() {
        let needs = Needs {
            adapters: INFINIBAND,
            processes: 2,
            offloads: false,
            can_watch_memory: false,
            rxm_buffer_bytes: None,
        };
        assert_eq!(needs.variables(&|_| None), [("FI_UNIVERSE_SIZE", "2".to_owned())]);
    }

    #[test]
    fn cxi_keeps_libfabrics_cache() {
        assert!(variables(INFINIBAND, 2, "").contains("FI_MR_CACHE_MAX_COUNT=0"));
        assert!(!variables(Adapters { has_cxi: true, ..INFINIBAND }, 2, "").contains("FI_MR_CACHE"));
    }
}
