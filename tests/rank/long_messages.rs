//! Seeded messages of up to 64 MiB between all ranks, in the midst of which one rank is killed or cut off.

use std::time::Duration;

use rankwise_core::{Class, Error};
use rankwise_core::{Collective, Comm, Mode, Root, Source};

use crate::data::{SUM, UNTOUCHED, Vector, barrier, words};
use crate::rank_failure::{cut_the_link, signal_after};

#[derive(clap::Args)]
pub(crate) struct Options {
    /// Have the victim take down the link of its host, which must be one of those that `ci/hosts` makes.
    #[arg(long)]
    cut_off: bool,
    seed: u64,
}

/// What a survivor has seen of the failure.
struct Failures {
    victim: u32,
    count: u64,
    /// The buffers of failed receives, overwritten since. Nothing may write to them again.
    released: Vec<Vector>,
}

impl Failures {
    /// Checks an operation that involves the victim or, if it `must_succeed`, does not. Returns whether it succeeded.
    fn check(&mut self, error: Option<Error>, must_succeed: bool) -> bool {
        let Some(error) = error else { return true };
        let names_victim = error.to_string().contains(&format!("rank {} ", self.victim));
        assert!(!must_succeed && error.class() == Class::ProcFailed && names_victim, "{error}");
        self.count += 1;
        false
    }

    fn release(&mut self, mut buffer: Vector) {
        buffer.memory.fill(UNTOUCHED);
        self.released.push(buffer);
    }
}

impl Options {
    pub(crate) fn run(&self, world: &Comm) {
        let mut random = fastrand::Rng::with_seed(self.seed);
        let (victim, failing_turn, delay_bits) = (random.u32(..world.size()), random.u64(..3), random.u32(6..17));
        let delay = Duration::from_micros(random.u64(1..1 << delay_bits));
        let survivors = world.split((world.rank() != victim).then_some(0), 0).unwrap();
        println!("{} {victim}", std::process::id());
        // The victim must not die while another rank is still making a communicator.
        match &survivors {
            Some(_) => Vector::blank(0, false).send(world, victim, 0),
            None => (1..world.size()).for_each(|_| drop(Vector::blank(0, false).recv(world, Source::Any, Some(0)))),
        }
        let mut failures = Failures { victim, count: 0, released: Vec::new() };
        for turn in 0.. {
            // Half are over 4 MiB. The others cover the provider's eager and segmented protocols too.
            let bits = if random.bool() { random.u32(20..=23) } else { random.u32(7..20) };
            let data = words([self.seed, turn, 0], random.usize(1 << (bits - 1)..=1 << bits));
            let on_posting = || match self.cut_off {
                _ if (world.rank(), turn) != (victim, failing_turn) => {}
                true => drop(std::thread::spawn(move || (std::thread::sleep(delay), cut_the_link()))),
                false => signal_after(libc::SIGKILL, delay),
            };
            match random.u32(..3 * world.size()) {
                root if root < world.size() => broadcast(world, &data, root, on_posting, &mut failures),
                _ => exchange(world, &data, on_posting, &mut failures),
            }
            let Some(survivors) = &survivors else { continue };
            let mut aware = Vector::new(&[(failures.count > 0).into()], false);
            aware.collective(survivors, Collective::Allreduce, Root::None, &SUM).unwrap();
            if aware.memory[0] == u64::from(survivors.size()) {
                barrier(survivors);
                break;
            }
        }
        assert!(failures.released.iter().flat_map(|buffer| &buffer.memory).all(|&word| word == UNTOUCHED));
        println!("survived");
    }
}

fn broadcast(world: &Comm, data: &[u64], root: u32, on_posting: impl FnOnce(), failures: &mut Failures) {
    let mut vector = if world.rank() == root { Vector::new(data, false) } else { Vector::blank(data.len(), false) };
    on_posting();
    if failures.check(vector.collective(world, Collective::Bcast, Root::Rank(root), &SUM).err(), false) {
        assert!(vector.memory == data, "a broadcast's data is wrong");
    } else {
        failures.release(vector);
    }
}

fn exchange(world: &Comm, data: &[u64], on_posting: impl FnOnce(), failures: &mut Failures) {
    let peers = (0..world.size()).filter(|&peer| peer != world.rank());
    let buffers: Vec<_> =
        peers.map(|peer| (peer, Vector::blank(data.len(), false), Vector::new(data, false))).collect();
    on_posting();
    let posted = buffers.into_iter().map(|(peer, input, output)| {
        (peer, input.irecv(world, Source::Rank(peer), Some(1)), output.isend(world, peer, 1, Mode::Standard))
    });
    for (peer, receive, send) in posted.collect::<Vec<_>>() {
        let must_succeed = peer != failures.victim;
        let ((received, input), (sent, _)) = (receive.wait(), send.wait());
        failures.check(sent.error, must_succeed);
        if failures.check(received.error, must_succeed) {
            assert!(input.memory == data, "the data from rank {peer} is wrong");
        } else {
            failures.release(input);
        }
    }
}
