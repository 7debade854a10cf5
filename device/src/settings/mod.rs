//! The device's settings.

mod tuning_file;
mod verbs;

use std::path::PathBuf;
use std::time::Duration;

use rankwise_cvars::{Error, Reader, Setting};

pub use self::tuning_file::{SizeRange, write_tuning_file};
pub(crate) use self::tuning_file::{Sizes, TuningTable};
pub(crate) use self::verbs::VerbsSettings;

/// The most rails that a rank of a job opens.
pub(crate) const MOST_RAILS: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum NetworkKind {
    Auto,
    Ofi,
    Verbs,
}

/// A feature that is on, off, or left to the device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Switch {
    Auto,
    On,
    Off,
}

const SWITCH: [(&str, Switch); 3] = [("auto", Switch::Auto), ("on", Switch::On), ("off", Switch::Off)];

/// How libfabric moves long messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum BulkMethod {
    Auto,
    Read,
    Send,
    Copy,
}

/// What the environment asks of the device.
#[derive(Clone, Debug)]
pub struct Settings {
    pub(crate) no_local: bool,
    pub(crate) cliques: u32,
    pub(crate) cliques_by_block: bool,
    pub(crate) network: NetworkKind,
    pub(crate) offload: Switch,
    pub(crate) single_copy: Switch,
    pub(crate) libfabric: Option<PathBuf>,
    pub(crate) verbs: VerbsSettings,
    /// The most rails over which a long message is striped.
    pub(crate) stripes: usize,
    pub(crate) rdma_collectives: Switch,
    pub(crate) registered_bytes: usize,
    pub(crate) bulk: BulkMethod,
    pub(crate) eager_bytes: Option<usize>,
    pub(crate) largest_message: usize,
    pub(crate) unexpected_bytes: usize,
    pub(crate) tuning: TuningTable,
    pub(crate) timeout: Option<Duration>,
    pub(crate) host_timeout: Duration,
    /// The size of rxm's eager buffers, where the user sets it.
    pub(crate) rxm_buffer_bytes: Option<usize>,
    /// Those of libfabric's variables that hide providers or interfaces.
    pub(crate) fabric_filters: Vec<(&'static str, String)>,
}

impl Settings {
    /// Reads them all.
    pub fn read(reader: &mut Reader) -> Result<Self, Error> {
        let no_local = Setting::flag(
            "MPIR_CVAR_NOLOCAL",
            false,
            "Count every rank as alone on its host, so that all traffic crosses the network.",
        )
        .aliases(&["MPIR_CVAR_NO_LOCAL"]);
        let cliques =
            Setting::integer("MPIR_CVAR_NUM_CLIQUES", 1, 1..=1 << 16, "Count each host's ranks as this many hosts.");
        let by_block = Setting::flag(
            "MPIR_CVAR_CLIQUES_BY_BLOCK",
            false,
            "Deal ranks to those hosts in blocks rather than round-robin.",
        );
        let networks = [("auto", NetworkKind::Auto), ("ofi", NetworkKind::Ofi), ("verbs", NetworkKind::Verbs)];
        let network = Setting::choice("RANKWISE_NETWORK", NetworkKind::Auto, &networks, "The transport between hosts.");
        let stripes = Setting::integer(
            "RANKWISE_RAILS",
            2,
            1..=MOST_RAILS as i64,
            "The most adapters over which a rank stripes a long message.",
        );
        let offload = Setting::choice(
            "RANKWISE_OFFLOAD",
            Switch::Auto,
            &SWITCH,
            "Use libfabric's collectives; auto does not, since they have never run on hardware.",
        );
        let single_copy = Setting::choice(
            "RANKWISE_SHM_SINGLE_COPY",
            Switch::Auto,
            &SWITCH,
            "Read long messages straight from a sender on the same host; auto does so where that is quicker.",
        );
        let rdma_collectives = Setting::choice(
            "RANKWISE_RDMA_COLLECTIVES",
            Switch::Auto,
            &SWITCH,
            "Do short collectives by RDMA writes; auto does so where an adapter does the writing.",
        );
        let registered = Setting::size(
            "RANKWISE_REGISTRATION_CACHE",
            1 << 30,
            "The most memory that stays registered between transfers; 0 registers for each.",
        );
        let libfabric = Setting::path("RANKWISE_OFI_LIBRARY", "The file to load in place of libfabric.so.1.");
        // The PMIx client reads it before any other setting. It is declared here to be listed and checked.
        reader
            .read(&Setting::path(rankwise_pmi::PMIX_LIBRARY_VARIABLE, "The file to load in place of libpmix.so.2."))?;
        let methods = [
            ("auto", BulkMethod::Auto),
            ("read", BulkMethod::Read),
            ("send", BulkMethod::Send),
            ("copy", BulkMethod::Copy),
        ];
        let bulk = Setting::choice(
            "RANKWISE_OFI_BULK",
            BulkMethod::Auto,
            &methods,
            "Move long messages by RDMA read, by tagged send or through the pools; auto sends on sockets and reads elsewhere.",
        );
        let eager = Setting::size(
            "RANKWISE_EAGER_LIMIT",
            0,
            "The longest message sent between hosts without waiting for its receive; 0 means 64k on sockets and 16k elsewhere.",
        );
        let largest = Setting::size("RANKWISE_MAX_MESSAGE", 1 << 40, "Lowers the network's limit on one operation.");
        let unexpected = Setting::size(
            "RANKWISE_UNEXPECTED_LIMIT",
            64 << 20,
            "The memory that a rank gives to messages that come before their receives, from all its peers together.",
        );
        let timeout = Setting::integer(
            "RANKWISE_TIMEOUT",
            0,
            0..=i32::MAX.into(),
            "End the job, with a report of who waits for whom, once a call has waited this many seconds; 0 never does.",
        );
        let host_timeout = Setting::integer(
            "RANKWISE_HOST_TIMEOUT",
            60,
            1..=i32::MAX.into(),
            "The seconds within which a rank that waits for a host that cannot be reached gets an error.",
        );
        let size = |bytes: u64| usize::try_from(bytes).unwrap_or(usize::MAX);
        let env = reader.env();
        let filters = ["FI_PROVIDER", "FI_PROVIDER_PATH", "FI_TCP_IFACE", "FI_NET_IFACE", "FI_VERBS_IFACE"];
        Ok(Self {
            no_local: reader.read(&no_local.must_agree())?,
            cliques: reader.read(&cliques.must_agree())? as u32,
            cliques_by_block: reader.read(&by_block.must_agree())?,
            network: reader.read(&network.must_agree())?,
            offload: reader.read(&offload.must_agree())?,
            single_copy: reader.read(&single_copy)?,
            libfabric: reader.read(&libfabric)?,
            verbs: VerbsSettings::read(reader)?,
            stripes: reader.read(&stripes.must_agree())? as usize,
            rdma_collectives: reader.read(&rdma_collectives.must_agree())?,
            registered_bytes: size(reader.read(&registered)?),
            bulk: reader.read(&bulk.must_agree())?,
            eager_bytes: Some(size(reader.read(&eager.within(0..=4 << 20).must_agree())?)).filter(|&bytes| bytes > 0),
            largest_message: size(reader.read(&largest.within(2 << 10..=1 << 40).must_agree())?),
            unexpected_bytes: size(reader.read(&unexpected.must_agree())?),
            tuning: TuningTable::read(reader)?,
            timeout: Some(Duration::from_secs(reader.read(&timeout)? as u64)).filter(|timeout| !timeout.is_zero()),
            host_timeout: Duration::from_secs(reader.read(&host_timeout)? as u64),
            rxm_buffer_bytes: env.get("FI_OFI_RXM_BUFFER_SIZE").and_then(|bytes| bytes.trim().parse().ok()),
            fabric_filters: filters.into_iter().filter_map(|name| Some((name, env.get(name)?.to_owned()))).collect(),
        })
    }

    /// Whether ranks that share a host may be told to use the network between them.
    pub fn splits_hosts(&self) -> bool {
        self.no_local || self.cliques > 1
    }
}
