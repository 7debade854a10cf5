//! `rankwise explain`, as a user runs it.

use std::fs;
use std::process::Command;

/// The output of a run that succeeds, or the errors of one that fails.
fn explain(arguments: &str, variables: &[(&str, &str)]) -> Result<String, String> {
    let mut command = Command::new(env!("CARGO_BIN_EXE_rankwise"));
    let output =
        command.env_clear().envs(variables.iter().copied()).arg("explain").args(arguments.split(' ')).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
}

fn page(name: &str) -> String {
    fs::read_to_string(format!("{}/../docs/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

#[test]
fn the_manual_shows_what_it_prints_and_draws() {
    let arguments = "reduce_scatter_block -n 6 --size 4k";
    let shown = format!("$ rankwise explain {arguments}\n{}```", explain(arguments, &[]).unwrap());
    assert!(page("tuning.md").contains(&shown), "docs/tuning.md should show:\n{shown}");

    let folder = tempfile::tempdir().unwrap();
    let picture = folder.path().join("schedule.svg");
    explain(&format!("allreduce -n 6 --size 48k --svg {}", picture.display()), &[]).unwrap();
    assert!(fs::read_to_string(picture).unwrap() == page("schedule.svg"), "draw docs/schedule.svg again");
}

#[test]
fn it_follows_variables_and_tuning_files() {
    let forced = [("MPICH_IALLGATHER_INTRA_ALGORITHM", "sched_recursive_doubling")];
    let text = explain("MPI_Allgather_init -n 4", &forced).unwrap();
    assert!(text.contains("by      MPIR_CVAR_IALLGATHER_INTRA_ALGORITHM\n"), "{text}");
    let text = explain("iallgather -n 3", &forced).unwrap();
    assert!(text.contains("needs a power-of-two number of ranks\nchosen  brucks"), "{text}");

    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, r#"{"comm_avg_ppn<3": {"algorithm=MPIR_Bcast_intra_ring": {"chunk_size=1k": {}}}}"#).unwrap();
    let tuned = [("MPIR_CVAR_COLL_SELECTION_TUNING_JSON_FILE", file.path().to_str().unwrap())];
    let text = explain("bcast -n 4 --layout 0,0,0,1", &tuned).unwrap();
    assert!(
        text.contains("generic ring chunk_size=1k") && text.contains("the tuning file, line 1: comm_avg_ppn<3"),
        "{text}"
    );
    assert!(explain("bcast -n 4 --hosts 1", &tuned).unwrap().contains("the built-in selection"));
}

#[test]
fn it_names_the_choice_for_a_job_too_large_to_cost() {
    let text = explain("allreduce -n 1000000", &[]).unwrap();
    assert!(text.contains("* recursive_doubling is not costed") && text.contains(" 20 "), "{text}");
}

#[test]
fn bad_input_gets_its_cause_and_remedy() {
    let cases = [
        ("alreduce -n 4", "the nearest is allreduce"),
        ("bcast -n 4 --root 4", "not one of the ranks 0 to 3"),
        ("bcast -n 4 --size 1.5k", "use a size in bytes"),
        ("bcast -n 4 --in-place", "leave out --in-place"),
        ("bcast -n 4 --layout 0,1", "the hosts of 2 ranks, but there are 4"),
        ("scan -n 4 --remote-ranks 2", "does not run between groups"),
        ("reduce -n 4 --size 12 --element 8", "not a whole number of elements"),
        ("bcast -n 100 --svg /dev/null", "try a smaller call"),
        ("bcast -n 4 --svg /dev/null --draw oak", "use one of binomial"),
        ("bcast -n 4 --svg /dev/null --draw smp", "cannot draw smp: it needs ranks that share a host"),
    ];
    for (arguments, expected) in cases {
        let errors = explain(arguments, &[]).unwrap_err();
        assert!(errors.contains(expected), "{arguments}: {errors}");
    }
}
