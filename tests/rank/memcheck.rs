//! Scenarios to run under valgrind.

use std::sync::Arc;

use rankwise_core::{Argument, Arguments, Buffer, Collective, Comm, Mode, Root, Source};

use crate::data::{SUM, layout};

#[derive(clap::Subcommand)]
pub(crate) enum Scenario {
    /// Rank 1 looks at every word that it has received into fresh memory. Words in gaps are never set.
    Defined,
    /// Rank 0 sends a word that it has never set, and then gives it to a reduction.
    Undefined,
}

/// Memory that valgrind takes for undefined. It is never freed.
fn fresh(count: usize, gaps: bool) -> Buffer<'static> {
    // SAFETY: `malloc` has no preconditions.
    Buffer { base: unsafe { libc::malloc(16 * count) }.cast(), count, layout: layout(gaps) }
}

impl Scenario {
    pub(crate) fn run(&self, world: &Arc<Comm>) {
        match self {
            Self::Defined => {
                [(1, false), (100, true), (1000, false), (20_000, false)].into_iter().for_each(|(count, gaps)| {
                    let buffer = fresh(count, gaps);
                    let word =
                        |index: usize| buffer.base.cast_mut().cast::<u64>().wrapping_add(index << usize::from(gaps));
                    // SAFETY: the memory holds `count` words, and each is written or received before it is read.
                    unsafe {
                        if world.rank() == 0 {
                            (0..count).for_each(|index| word(index).write(index as u64));
                            return world.send(buffer, Some(1), 0, Mode::Standard).unwrap();
                        }
                        assert_eq!(world.recv(buffer, Source::Rank(0), None).unwrap().error, None);
                        (0..count).for_each(|index| assert_eq!(word(index).read(), index as u64));
                    }
                })
            }
            // SAFETY: the memory is allocated, and Rust code never looks at its values.
            Self::Undefined => unsafe {
                let buffer = fresh(4, false);
                if world.rank() == 0 {
                    world.send(buffer, Some(1), 0, Mode::Standard).unwrap();
                } else {
                    assert_eq!(world.recv(buffer, Source::Rank(0), None).unwrap().error, None);
                }
                let recv = Argument::Buffer(Buffer { base: buffer.base, count: buffer.count, layout: buffer.layout });
                let (collective, send) = (Collective::Allreduce, Argument::InPlace);
                world.collective(&Arguments { collective, root: Root::None, send, recv, op: Some(&SUM) }).unwrap();
            },
        }
    }
}
