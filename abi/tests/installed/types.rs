//! Datatypes and user operations, compared with MPICH.

use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;

use crate::support::{OVER_TCP, Program, WRAPPERS, assert_passes, command, is_full, peer, source, stdout};

/// A program from `tests/c`, built against MPICH itself.
struct OnMpich {
    path: PathBuf,
    _folder: TempDir,
}

impl OnMpich {
    fn build(name: &str) -> Self {
        let folder = TempDir::new().unwrap();
        let path = folder.path().join(name);
        let mut build = command("cc");
        build.arg(source(name)).args(["-O1", "-I"]).arg(peer("mpich/include")).arg("-L").arg(peer("mpich/lib"));
        stdout(build.args(["-lmpi", "-o"]).arg(&path));
        Self { path, _folder: folder }
    }

    /// A job of one rank, which opens no network.
    fn job(&self) -> Command {
        let mut job = command(&self.path);
        job.env("LD_LIBRARY_PATH", peer("mpich/lib")).env("UCX_TLS", "self");
        job
    }
}

fn passes(name: &str, argument: &str, ranks: usize) {
    assert_passes(Program::build(name).job(ranks, &[]).arg(argument), ranks);
}

#[test]
fn random_nested_types_agree_with_mpich() {
    let arguments = ["1", if is_full() { "200000" } else { "10000" }];
    let theirs = stdout(OnMpich::build("random_types").job().args(arguments));
    let ours = stdout(Program::build("random_types").job(1, &[]).args(arguments));
    for (ours, theirs) in ours.lines().zip(theirs.lines()) {
        assert_eq!(ours, theirs, "Rankwise's is on the left, and MPICH's on the right");
    }
    assert_eq!(ours.lines().count(), theirs.lines().count());
}

#[test]
fn types_nest_100_000_deep() {
    passes("deep_types", "100000", 2);
}

#[test]
fn user_operands_span_the_bounds_and_the_true_bounds() {
    passes("user_operands", "bounds", 3);
}

#[test]
fn user_operands_take_no_memory_for_what_the_type_skips() {
    passes("user_operands", "column", 2);
}

/// MPICH runs each case too, which shows that the test asks for no other behaviour than MPICH's.
#[test]
fn habits_that_mpich_tolerates_work() {
    let (theirs, ours) = (OnMpich::build("habits"), WRAPPERS.map(|wrapper| Program::build_with(wrapper, "habits")));
    for case in ["statuses", "unpacking", "counts", "exchanges"] {
        assert_passes(theirs.job().arg(case), 1);
        ours.iter().for_each(|program| assert_passes(program.job(2, &[]).arg(case), 2));
    }
}

#[test]
fn constructors_and_copies_report_a_lack_of_memory() {
    passes("no_memory", "types", 1);
    passes("no_memory", "copies", 1);
}

#[test]
fn a_collective_without_memory_on_one_rank_ends_on_all() {
    let program = Program::build("no_memory");
    for (case, settings) in [("collectives", &[][..]), ("collectives", OVER_TCP), ("operands", &[])] {
        assert_passes(program.job(3, settings).arg(case), 3);
    }
}

#[test]
fn handle_tables_report_a_lack_of_memory() {
    passes("no_memory", "handles", 2);
}
