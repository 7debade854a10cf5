//! `rankwise explain`: the algorithm for a collective call, the rule that chose it, and its cost beside the others'.

mod options;
mod report;
mod svg;

use std::fs::{self, File};
use std::io::{self, Write};
use std::process::ExitCode;
use std::sync::Arc;

pub(crate) use options::Options;
use rankwise_algorithms::analysis::{Cost, Job, Machine};
use rankwise_algorithms::{Algorithm, Configured, Controls, Scope, Selector};
use rankwise_cvars::{Env, Reader};
use rankwise_device::{Settings, predict_overrides};

/// Costing builds every rank's plan, so it stops at this many ranks, or steps in all.
const MAX_RANKS: u32 = 4096;
const MAX_STEPS: usize = 500_000;

pub(crate) fn main(options: Options) -> ExitCode {
    match explain(&options) {
        Ok(()) => ExitCode::SUCCESS,
        Err(problem) => {
            eprintln!("rankwise: {problem}");
            ExitCode::FAILURE
        }
    }
}

/// One algorithm's figures for the job.
struct Estimate {
    rounds: Cost,
    nanoseconds: f64,
}

/// An algorithm with its figures, or the reason why it has none.
type Candidate = (Configured, Result<Estimate, String>);

fn explain(options: &Options) -> Result<(), Box<dyn std::error::Error>> {
    let job = options.job()?;
    let controls = Arc::new(Controls::read(&mut Reader::new(&Env::from_process()), |path| File::open(path))?);
    controls.warnings().iter().for_each(|warning| eprintln!("rankwise: {warning}"));

    let is_offered = job.remote.is_none() && controls.device_allowed(job.key.collective, job.key.form);
    let settings = Settings::read(&mut Reader::new(&Env::from_process()))?;
    let overrides = if is_offered { predict_overrides(&job.key, &job.nodes, &settings) } else { Vec::new() };

    // Between groups, the last process is one that always takes part.
    let selection = job.with_call(job.processes() - 1, |call| Selector::new(controls.clone()).select(call))?;
    let (collective, scope) = (job.key.collective, selection.chosen.algorithm().scope());
    let others = Algorithm::of(collective, scope).map(|algorithm| controls.configure(algorithm, job.key.form));
    let all = [selection.chosen].into_iter().chain(others.filter(|&other| other != selection.chosen));
    let candidates: Vec<Candidate> = all.map(|configured| (configured, estimate(&job, &configured))).collect();

    if let Some(path) = &options.svg {
        let (drawn, estimate) = to_draw(&candidates, scope, options.draw.as_deref())?;
        let estimate = estimate.as_ref().map_err(|why| format!("cannot draw {drawn}: it {why}"))?;
        let picture = svg::draw(&job, &report::describe(&job), &drawn.to_string(), &estimate.rounds)?;
        fs::write(path, picture).map_err(|cause| format!("cannot write {}: {cause}", path.display()))?;
    }
    match io::stdout().write_all(report::text(&job, &overrides, &selection, &candidates).as_bytes()) {
        Err(cause) if cause.kind() != io::ErrorKind::BrokenPipe => Err(cause.into()),
        _ => Ok(()),
    }
}

/// The candidate that `name` names, or else the first, which is the chosen one.
fn to_draw<'a>(candidates: &'a [Candidate], scope: Scope, name: Option<&str>) -> Result<&'a Candidate, String> {
    let Some(name) = name else { return Ok(&candidates[0]) };
    let collective = candidates[0].0.algorithm().collective();
    let wanted = Algorithm::named(collective, scope, name.trim());
    candidates.iter().rfind(|(configured, _)| Some(configured.algorithm()) == wanted).ok_or_else(|| {
        let names: Vec<_> = Algorithm::of(collective, scope).map(Algorithm::name).collect();
        format!("--draw {name}: no such algorithm; use one of {}", names.join(", "))
    })
}

fn estimate(job: &Job, configured: &Configured) -> Result<Estimate, String> {
    let unmet = |restriction| format!("needs {restriction}");
    job.with_call(0, |call| configured.check(call)).map_err(unmet)?;
    if job.processes() > MAX_RANKS {
        return Err(format!("is not costed on more than {MAX_RANKS} ranks"));
    }
    let (mut plans, mut steps) = (Vec::new(), 0);
    for plan in job.map(|call| configured.plan(call)) {
        let plan = plan.map_err(unmet)?;
        steps += plan.steps().len();
        if steps > MAX_STEPS {
            return Err(format!("has more than {MAX_STEPS} steps in all, too many to cost"));
        }
        plans.push(plan);
    }
    let cost = |machine: Machine| machine.cost(job, &plans).map_err(|fault| format!("is faulty: {fault}"));
    Ok(Estimate { rounds: cost(Machine::ROUNDS)?, nanoseconds: cost(Machine::TCP)?.time })
}
