//! Every setting, read once.

use std::collections::BTreeMap;
use std::ffi::{c_int, c_long};
use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use rankwise_algorithms::Controls;
use rankwise_cvars::{Entry, Env, Reader, Setting};
use rankwise_datatype::Primitive;
use rankwise_device::Settings;
use tracing_subscriber::filter::Targets;

use crate::error::{Class, Error, Result};

/// The settings for meeting other jobs.
pub(crate) struct MeetingSettings {
    pub(crate) connect_timeout: Duration,
    pub(crate) names_folder: Option<PathBuf>,
}

/// What an environment asks of Rankwise.
pub struct Config {
    /// The device's part.
    pub device: Settings,
    /// Every setting with its value, by name.
    pub entries: Vec<Entry>,
    /// What is set and will have no effect.
    pub warnings: Vec<String>,
    pub(crate) controls: Arc<Controls>,
    pub(crate) async_progress: bool,
    pub(crate) log: Option<Targets>,
    pub(crate) stats: Option<PathBuf>,
    pub(crate) profile: Option<PathBuf>,
    pub(crate) meeting: MeetingSettings,
    /// The settings and build properties that must be equal on all ranks. Settings at their defaults are left out.
    pub(crate) must_agree: BTreeMap<String, String>,
}

impl Config {
    /// Reads and checks all settings, and the tuning file if one is named.
    pub fn read(env: &Env) -> Result<Self> {
        Self::read_from(Reader::new(env)).map_err(|error| Error::new(Class::Arg, error))
    }

    fn read_from(mut reader: Reader) -> Result<Self, rankwise_cvars::Error> {
        let device = Settings::read(&mut reader)?;
        let controls = Arc::new(Controls::read(&mut reader, |path| File::open(path))?);
        let async_progress = reader.read(&Setting::flag(
            "MPIR_CVAR_ASYNC_PROGRESS",
            false,
            "Advance operations between calls too, on a thread that sleeps when there is nothing to do.",
        ))?;
        let stats = reader
            .read(&Setting::path("RANKWISE_STATS", "A folder in which each rank writes rank-N.json at finalize."))?;
        let profile = reader.read(&Setting::path(
            "RANKWISE_PROFILE",
            "A folder in which each rank records where its time in MPI goes, for `rankwise report`.",
        ))?;
        let connect_timeout = Setting::integer(
            "RANKWISE_CONNECT_TIMEOUT",
            180,
            0..=i32::MAX.into(),
            "The seconds for which MPI_Comm_connect waits for an open port to accept.",
        );
        let aliases = &["MPIR_CVAR_CH4_COMM_CONNECT_TIMEOUT", "MPIR_CVAR_CH3_COMM_CONNECT_TIMEOUT"];
        let meeting = MeetingSettings {
            connect_timeout: Duration::from_secs(reader.read(&connect_timeout.aliases(aliases))? as u64),
            names_folder: reader.read(&Setting::path(
                "RANKWISE_NAMES",
                "A folder through which all jobs that name it share the names of MPI_Publish_name.",
            ))?,
        };
        let log = Setting::text(
            "RANKWISE_LOG",
            "What to log to standard error: a level such as debug, or TARGET=LEVEL pairs.",
        );
        let log = reader.read(&log)?.map(|filter| {
            crate::log::parse(&filter).map_err(|problem| rankwise_cvars::Error {
                name: log.name().into(),
                value: filter,
                problem,
            })
        });

        let changed: Vec<_> =
            reader.entries().filter(|entry| entry.value != entry.default).map(|entry| entry.name.as_str()).collect();
        let agreed = reader.agreed().filter(|(name, _)| changed.contains(name));
        let mut must_agree: BTreeMap<_, _> = agreed.map(|(name, value)| (name.to_owned(), value.to_owned())).collect();
        let sizes = [size_of::<c_int>(), size_of::<c_long>(), size_of::<usize>(), Primitive::LongDouble.size()];
        must_agree.extend([
            ("Rankwise's version".into(), env!("CARGO_PKG_VERSION").into()),
            (
                "the byte order".into(),
                if cfg!(target_endian = "little") { "little-endian" } else { "big-endian" }.into(),
            ),
            ("the size of int, long, a pointer and long double".into(), format!("{sizes:?}")),
        ]);

        // The test suites take their own options from variables that their jobs inherit.
        let unknown = reader.unknown_names().into_iter().filter(|unknown| !unknown.name.starts_with("RANKWISE_TEST_"));
        let warnings = unknown.map(|unknown| unknown.to_string()).chain(controls.warnings().iter().cloned()).collect();
        Ok(Self {
            device,
            entries: reader.entries().cloned().collect(),
            warnings,
            controls,
            async_progress,
            log: log.transpose()?,
            stats,
            profile,
            meeting,
            must_agree,
        })
    }
}
