//! A run of seeded collectives, in the midst of which one rank is killed, cut off or stopped.

use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use rankwise_core::{Argument, Arguments, Buffer, Collective, Comm, Mode, Root, Source};
use rankwise_core::{Class, Result};

use crate::data::{SUM, Vector, total, words};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Fault {
    /// The survivors must get right data or an error that names the victim, and can then talk among themselves.
    Killed,
    /// The same, when the victim takes down the link of its host, which must be one of those that `ci/hosts` makes.
    CutOff,
    /// For some seconds, as in a debugger. Nobody may get an error.
    Stopped,
    /// No fault: the ranks go on until something else ends the job.
    None,
}

#[derive(clap::Args)]
pub(crate) struct Options {
    fault: Fault,
    seed: u64,
}

/// Has the kernel send this process a signal after `delay`, wherever it then is.
pub(crate) fn signal_after(signal: libc::c_int, delay: Duration) {
    // SAFETY: zeros are valid in these structures, which outlive the calls.
    unsafe {
        let (mut event, mut when, mut timer): (libc::sigevent, libc::itimerspec, libc::timer_t) = std::mem::zeroed();
        (event.sigev_notify, event.sigev_signo) = (libc::SIGEV_SIGNAL, signal);
        (when.it_value.tv_sec, when.it_value.tv_nsec) = (delay.as_secs() as _, delay.subsec_nanos().into());
        assert_eq!(libc::timer_create(libc::CLOCK_MONOTONIC, &raw mut event, &raw mut timer), 0);
        assert_eq!(libc::timer_settime(timer, 0, &raw const when, std::ptr::null_mut()), 0);
    }
}

pub(crate) fn cut_the_link() {
    assert!(std::path::Path::new("/run/hosts").is_dir(), "this is no host of ci/hosts");
    assert!(
        Command::new("ip")
            .args(["link", "set", "eth0", "down"])
            .env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin")
            .status()
            .unwrap()
            .success()
    );
}

impl Options {
    pub(crate) fn run(&self, world: &Arc<Comm>) {
        let mut random = fastrand::Rng::with_seed(self.seed);
        let (victim, failing_turn) = (random.u32(..world.size()), random.u64(..40));
        let delay = Duration::from_micros(random.u64(1..1 << random.clone().u32(4..13)));
        let others = world.split((world.rank() != victim).then_some(0), 0).unwrap();
        let mut sum = Vector::blank(1, false);
        let Buffer { base, count, layout } = sum.buffer();
        let (collective, recv) = (Collective::Allreduce, Argument::Buffer(Buffer { base, count, layout }));
        let arguments = Arguments { collective, root: Root::None, send: Argument::InPlace, recv, op: Some(&SUM) };
        let persistent = world.dup().unwrap().collective_init(&arguments).unwrap();
        println!("{} {victim}", std::process::id());
        // The victim must not die while another rank is still making a communicator.
        match &others {
            Some(_) => Vector::blank(0, false).send(world, victim, 0),
            None => (1..world.size()).for_each(|_| drop(Vector::blank(0, false).recv(world, Source::Any, None))),
        }
        let turns = if self.fault == Fault::Stopped { 200 } else { u64::MAX };
        let ended = (0..turns).try_for_each(|turn| {
            match self.fault {
                _ if (world.rank(), turn) != (victim, failing_turn) => {}
                Fault::Killed => signal_after(libc::SIGKILL, delay),
                Fault::CutOff => drop(std::thread::spawn(cut_the_link)),
                Fault::Stopped => {
                    // In this order, since the stop may come at once.
                    signal_after(libc::SIGCONT, Duration::from_secs(4));
                    signal_after(libc::SIGSTOP, delay);
                }
                Fault::None => {}
            }
            checked_call(world, turn, &mut random)
        });
        if self.fault == Fault::Stopped {
            return ended.unwrap();
        }
        let error = ended.unwrap_err();
        assert!(
            error.class() == Class::ProcFailed && error.to_string().contains(&format!("rank {victim} ")),
            "{error}"
        );
        // SAFETY: the sum outlives the operation.
        assert_eq!(unsafe { persistent.start_run() }.unwrap().wait().result().unwrap_err().class(), Class::ProcFailed);
        let others = others.unwrap();
        let mut random = fastrand::Rng::with_seed(self.seed);
        (0..10).for_each(|turn| checked_call(&others, turn, &mut random).unwrap());
        let mut word = Vector::blank(1, false);
        // SAFETY: the vector outlives the call.
        let sent = unsafe { world.send(word.buffer(), Some(victim), 0, Mode::Synchronous) };
        assert_eq!(sent.unwrap_err().class(), Class::ProcFailed);
        println!("survived");
    }
}

/// One collective, whose data must be right if it succeeds.
fn checked_call(comm: &Comm, turn: u64, random: &mut fastrand::Rng) -> Result<()> {
    use Collective::*;
    let collective = random.choice([Barrier, Bcast, Reduce, Allreduce, Allgather, Alltoall]).unwrap();
    let (count, root, blocks) =
        (random.choice([1, 20, 600, 3000, 20_000]).unwrap(), random.u32(..comm.size()), random.bool());
    let (rank, size) = (comm.rank(), comm.size() as usize);
    let of = |rank: u32, count| words([turn, rank.into(), 0], count);
    let share = |from| of(from, count * size)[rank as usize * count..][..count].to_vec();
    let (input, expected) = match collective {
        Barrier => (Vec::new(), Vec::new()),
        Bcast => (Vec::new(), of(root, count)),
        Reduce if rank != root => (of(rank, count), Vec::new()),
        Reduce | Allreduce => (of(rank, count), total(comm, turn, count)),
        Allgather => (of(rank, count), (0..comm.size()).flat_map(|from| of(from, count)).collect()),
        _ => (of(rank, count * size), (0..comm.size()).flat_map(share).collect()),
    };
    let is_source = collective == Bcast && rank == root;
    let mut input = Vector::new(&input, false);
    let mut output = if is_source { Vector::new(&expected, false) } else { Vector::blank(expected.len(), false) };
    let [send, recv] = [&mut input, &mut output].map(|vector| {
        let Buffer { base, layout, .. } = vector.buffer();
        Argument::Buffer(Buffer { base, count, layout })
    });
    let arguments = Arguments { collective, root: Root::Rank(root), send, recv, op: Some(&SUM) };
    // SAFETY: the vectors outlive the operation.
    unsafe {
        if blocks { comm.collective(&arguments) } else { comm.icollective(&arguments)?.wait().result().map(drop) }
    }?;
    output.check(&expected, (collective, turn));
    Ok(())
}
