//! The program that the tests in `jobs/` run on every rank. Each scenario checks itself, and panics if something is wrong.
//!
//! With `-n` it launches that many copies of itself; without, it is one of them.

mod collectives;
mod corner_cases;
mod data;
mod fabric;
mod foreign_traffic;
mod long_messages;
mod memcheck;
mod messages;
mod mismatch;
mod overrides;
mod rank_failure;
mod resources;
mod single_copy;

use std::num::NonZeroU32;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};
use std::time::Duration;

use clap::Parser;
use rankwise_core::{Attendance, Instance, Threads, World};
use rankwise_launcher::{Hosts, Job, OutputFormat, Program, launch, run_proxy};

#[derive(Parser)]
struct Options {
    /// Launch this many ranks.
    #[arg(short)]
    n: Option<NonZeroU32>,
    /// Make this system call fail, as a container's filter would.
    #[arg(long)]
    forbid: Option<libc::c_long>,
    /// Set `NAME=VALUE` on the last rank alone.
    #[arg(long)]
    on_last: Option<String>,
    /// Run each rank under valgrind.
    #[arg(long)]
    valgrind: bool,
    /// Let the job go on when a rank dies.
    #[arg(long)]
    survive: bool,
    /// Launch the ranks on these hosts, which count as lost after some seconds of silence.
    #[arg(long)]
    hosts: Option<String>,
    #[command(subcommand)]
    scenario: Scenario,
}

#[derive(clap::Subcommand)]
enum Scenario {
    /// Start one host's ranks, on behalf of the launcher.
    Proxy,
    RankFailure(rank_failure::Options),
    Collectives(collectives::Options),
    LongMessages(long_messages::Options),
    #[command(flatten)]
    Memcheck(memcheck::Scenario),
    #[command(flatten)]
    Mismatch(mismatch::Scenario),
    #[command(flatten)]
    ForeignTraffic(foreign_traffic::Scenario),
    #[command(flatten)]
    Fabric(fabric::Scenario),
    #[command(flatten)]
    Messages(messages::Scenario),
    #[command(flatten)]
    Resources(resources::Scenario),
    #[command(flatten)]
    CornerCases(corner_cases::Scenario),
    #[command(flatten)]
    Overrides(overrides::Scenario),
    #[command(flatten)]
    SingleCopy(single_copy::Scenario),
}

fn forbid(call: libc::c_long) {
    let instruction = |code: u32, jf, k| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let mut filter = [
        instruction(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        instruction(libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K, 1, call as u32),
        instruction(libc::BPF_RET, 0, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32),
        instruction(libc::BPF_RET, 0, libc::SECCOMP_RET_ALLOW),
    ];
    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
    // SAFETY: the program outlives the call that copies it.
    unsafe {
        assert_eq!(libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
        assert_eq!(libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &raw const program), 0);
    }
}

fn main() -> ExitCode {
    let options = Options::parse();
    if let Some(ranks) = options.n {
        let (path, arguments) = (std::env::current_exe().unwrap().into(), std::env::args_os().skip(3).collect());
        let hosts = options.hosts.map(|list| Hosts::from_list(&list).unwrap());
        let program = Program { path, arguments, ranks: Some(ranks), hosts, ..Program::default() };
        let job = Job {
            output: OutputFormat { prefixes: [(); 2].map(|()| "[%r] ".parse().ok()), ..OutputFormat::default() },
            auto_cleanup: !options.survive,
            host_timeout: Duration::from_secs(10),
            ..Job::new(vec![program])
        };
        return launch(&job).into();
    }
    if let Scenario::Proxy = options.scenario {
        return run_proxy().into();
    }
    if options.valgrind {
        let arguments = std::env::args_os().filter(|argument| argument != "--valgrind");
        panic!(
            "cannot run valgrind: {}",
            Command::new("valgrind").args(["--quiet", "--vgdb=no"]).args(arguments).exec()
        );
    }
    options.forbid.into_iter().for_each(forbid);
    let number = |name| std::env::var(name).unwrap().parse::<u32>().unwrap();
    if let Some((name, value)) = options.on_last.as_ref().and_then(|pair| pair.split_once('='))
        && number("PMI_RANK") + 1 == number("PMI_SIZE")
    {
        // SAFETY: there is no other thread yet.
        unsafe { std::env::set_var(name, value) };
    }
    if matches!(&options.scenario, Scenario::ForeignTraffic(scenario) if scenario.run_fake_rank(number("PMI_RANK"))) {
        return ExitCode::SUCCESS;
    }
    // A failed check must not unwind into destructors that wait for other ranks.
    std::panic::set_hook(Box::new(|panic| rankwise_core::abort(101, Some(&panic.to_string()))));
    // SAFETY: any number of threads may use an instance that is made for many.
    let job = unsafe { Instance::start(Threads::Many, Attendance::All) }.and_then(World::new).unwrap();
    let world = &job.comm_world;
    match options.scenario {
        Scenario::Proxy => unreachable!("a proxy is no rank"),
        Scenario::RankFailure(options) => options.run(world),
        Scenario::Collectives(options) => options.run(world),
        Scenario::LongMessages(options) => options.run(world),
        Scenario::Memcheck(scenario) => scenario.run(world),
        Scenario::Mismatch(scenario) => scenario.run(world),
        Scenario::ForeignTraffic(scenario) => scenario.run(world),
        Scenario::Fabric(scenario) => scenario.run(world),
        Scenario::Messages(scenario) => scenario.run(world),
        Scenario::Resources(scenario) => scenario.run(world),
        Scenario::CornerCases(scenario) => scenario.run(world),
        Scenario::Overrides(scenario) => scenario.run(world),
        Scenario::SingleCopy(scenario) => scenario.run(world),
    }
    job.instance.finalize().map_or_else(
        |error| {
            eprintln!("{error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}
