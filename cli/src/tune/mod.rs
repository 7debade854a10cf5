//! `rankwise tune`: measures the algorithms on the job's own ranks, and writes the files that choose the quickest.

mod candidate;
mod files;
mod options;
mod report;
mod search;

use std::io::Write;
use std::path::Path;
use std::process::ExitCode;
use std::time::Instant;

use rankwise::{Class, Communicator, Error, Result};
use rankwise_core::tuning;
use tempfile::NamedTempFile;

use self::files::Shape;
pub(crate) use self::options::Options;
use self::report::Progress;
use self::search::{find_best, max_elapsed};
use crate::bench::{Operation, USAGE, in_job};

/// These would change what the default is, and would still be in force beside the new files or be replaced by them.
const INTERFERING: [&str; 4] = ["_ALGORITHM", "_TUNING_JSON_FILE", "DEVICE_TUNING_FILE", "RANKWISE_REPRODUCIBLE"];

pub(crate) fn main(options: &Options) -> ExitCode {
    in_job(|world| {
        // Only rank 0 writes the files, so it checks that it can before any time is spent measuring.
        let prepared = (world.rank() == 0).then(|| prepare(options, world.size())).transpose();
        let mut refuses = [u8::from(prepared.is_err())];
        world.bcast(&mut refuses, 0)?;
        match (prepared, options.cells()) {
            (Ok(temporaries), Ok(cells)) if refuses == [0] => run(world, &cells, options, temporaries).map(|()| 0),
            (prepared, _) => {
                prepared.err().inspect(|problem| eprintln!("rankwise: {problem}"));
                Ok(USAGE)
            }
        }
    })
}

/// Checks what can be checked, and opens the two files under temporary names.
fn prepare(options: &Options, ranks: usize) -> Result<[NamedTempFile; 2], String> {
    options.cells()?;
    if ranks == 1 {
        return Err("there is nothing to tune on one rank; start it with `rankwise run -n N rankwise tune`".into());
    }
    let config =
        rankwise_core::Config::read(&rankwise_cvars::Env::from_process()).map_err(|error| error.to_string())?;
    let interferes =
        |name: &str| name.contains("DEVICE_COLLECTIVE") || INTERFERING.iter().any(|end| name.ends_with(end));
    if let Some(entry) = config.entries.iter().find(|entry| entry.value != entry.default && interferes(&entry.name)) {
        return Err(format!("{} steers the collectives that are to be tuned; unset it", entry.name));
    }
    let temporary = |path: &Path| {
        if path.exists() && !options.force {
            return Err(format!("{} exists; choose another --output, or replace it with --force", path.display()));
        }
        let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        let permissions = std::os::unix::fs::PermissionsExt::from_mode(0o666);
        let made = tempfile::Builder::new().prefix(".rankwise-tune").permissions(permissions).tempfile_in(folder);
        made.map_err(|cause| format!("cannot write in {}: {}; choose another --output", folder.display(), cause.kind()))
    };
    Ok([temporary(&options.output)?, temporary(&options.device_output())?])
}

fn run(
    world: &mut Communicator,
    cells: &[(Operation, usize)],
    options: &Options,
    temporaries: Option<[NamedTempFile; 2]>,
) -> Result<()> {
    let (start, mut outcomes) = (Instant::now(), Vec::new());
    let progress = temporaries.is_some().then(|| Progress::new(cells.len()));
    for (done, &(operation, bytes)) in cells.iter().enumerate() {
        let left = options.time.as_secs_f64() - max_elapsed(world, start)?;
        if left <= 0.0 {
            break;
        }
        progress.iter().for_each(|progress| progress.show(done, operation, bytes));
        let find_best = if operation.is_reduction() { find_best::<f64> } else { find_best::<u8> };
        outcomes.push(find_best(world, operation, bytes, left / (cells.len() - done) as f64)?);
    }
    drop(progress);
    let Some(temporaries) = temporaries else { return Ok(()) };
    let shape = Shape { ranks: world.size() as u32, hosts: tuning::hosts(world.as_core()) };
    let paths = [options.output.clone(), options.device_output()];
    print!("{}", report::table(&outcomes, cells.len()));
    for ((mut temporary, path), text) in
        temporaries.into_iter().zip(&paths).zip([files::selection(&outcomes, shape), files::device(&outcomes, shape)])
    {
        let written = temporary.write_all(text.as_bytes()).and_then(|()| Ok(temporary.persist(path)?));
        written.map_err(|cause| Error::new(Class::Other, format_args!("cannot write {}: {cause}", path.display())))?;
    }
    print!("{}", report::usage(shape, &paths));
    Ok(())
}
