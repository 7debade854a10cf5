//! `rankwise info`: what a job started here would find and use.

mod settings;

use std::io::{self, ErrorKind, Write};
use std::process::ExitCode;

use rankwise_core::Config;
use rankwise_cvars::Env;
use rankwise_device::{Candidate, Discovered, Providers};

/// Show the build, the launcher, the networks found, which would be used, and the settings.
#[derive(clap::Args)]
pub(crate) struct Options {
    /// List each collective's own MPIR_CVAR_ controls too, and say what every setting means
    #[arg(long)]
    all: bool,
    /// Print the tables of docs/settings.md
    #[arg(long, hide = true, exclusive = true)]
    manual: bool,
}

pub(crate) fn main(options: &Options) -> ExitCode {
    let problem = match Config::read(&if options.manual { Env::default() } else { Env::from_process() }) {
        Err(error) => error.to_string(),
        Ok(config) => {
            let out = &mut io::stdout().lock();
            let written =
                if options.manual { settings::manual(out, &config.entries) } else { list(out, &config, options) };
            match written {
                Err(error) if error.kind() != ErrorKind::BrokenPipe => format!("cannot write the listing: {error}"),
                _ => return ExitCode::SUCCESS,
            }
        }
    };
    eprintln!("rankwise: {problem}");
    ExitCode::FAILURE
}

fn list(out: &mut impl Write, config: &Config, options: &Options) -> io::Result<()> {
    writeln!(out, "{}", rankwise::VERSION)?;
    writeln!(out, "Launcher: {}", rankwise_pmi::detect())?;
    writeln!(out, "Reduction kernels: {}", rankwise_datatype::instruction_set())?;
    writeln!(out, "\nNetwork")?;
    network(out, &config.device)?;
    writeln!(out, "\nSettings (* marks those that the environment sets)")?;
    settings::list(out, &config.entries, options.all)?;
    if !config.warnings.is_empty() {
        writeln!(out, "\nWarnings")?;
    }
    config.warnings.iter().try_for_each(|warning| writeln!(out, "  {warning}"))
}

fn network(out: &mut impl Write, settings: &rankwise_device::Settings) -> io::Result<()> {
    let choice = |discovered: &Discovered| match discovered {
        Discovered::Verbs(ports) => format!("native verbs on {}", ports[0]),
        Discovered::Ofi(Providers { candidates, .. }, _) => {
            format!("{} on {} ({})", candidates[0].provider(), candidates[0].interface(), candidates[0].kind())
        }
    };
    let several = Discovered::find(settings, 1, false);
    match &several {
        Ok(Discovered::Verbs(ports)) => {
            writeln!(out, "  RDMA ports, best first:")?;
            ports.iter().try_for_each(|port| writeln!(out, "    {port}"))?;
            writeln!(out, "  Order: native verbs before libfabric; InfiniBand before RoCE, and then the fastest")?;
        }
        Ok(Discovered::Ofi(providers, warning)) => {
            writeln!(out, "  libfabric: {}", providers.library)?;
            writeln!(out, "  Found, best first:")?;
            candidates(out, &providers.candidates)?;
            writeln!(out, "  Order: {}", Providers::rule())?;
            warning.iter().try_for_each(|warning| writeln!(out, "  Warning: {warning}"))?;
        }
        Err(error) => writeln!(out, "  A job on several hosts cannot start: {error}")?,
    }
    several.iter().try_for_each(|discovered| writeln!(out, "  A job on several hosts: {}", choice(discovered)))?;
    let rails = several.as_ref().map(|discovered| discovered.rails(settings)).unwrap_or_default();
    if rails.len() > 1 {
        let names = Vec::from_iter(rails.iter().map(|nic| nic.name.as_str())).join(", ");
        writeln!(out, "  Its ranks spread over the nearest of {names}")?;
    }
    if !settings.splits_hosts() {
        return writeln!(out, "  A job on one host: shared memory, without libfabric");
    }
    let why = "since the settings divide each host";
    match Discovered::find(settings, 1, true) {
        Ok(discovered) => writeln!(out, "  A job on one host: {}, {why}", choice(&discovered)),
        Err(_) => writeln!(out, "  A job on one host cannot start either, {why}"),
    }
}

/// A provider may offer one interface several times, with different attributes; each is shown once.
fn candidates(out: &mut impl Write, candidates: &[Candidate]) -> io::Result<()> {
    let mut rows = Vec::new();
    for row in candidates.iter().map(|found| [found.provider(), found.interface(), found.network(), found.kind()]) {
        if !rows.contains(&row) {
            rows.push(row);
        }
    }
    let [a, b, c] = [0, 1, 2].map(|column| rows.iter().map(|row| row[column].len()).max().unwrap_or(0));
    rows.iter().try_for_each(|[provider, interface, network, kind]| {
        writeln!(out, "    {provider:a$}  {interface:b$}  {network:c$}  {kind}")
    })
}
