//! `rankwise info`.

use std::fs;
use std::process::Command;

use crate::harness::{Ended, OVER_TCP, RANKWISE, finish, run};

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/settings.md");
const MARK: &str = "<!-- The rest is generated: UPDATE_DOCS=1 cargo test -p rankwise-cli manual -->\n";

fn info(options: &[&str], variables: &[(&str, &str)]) -> Ended {
    let mut command = Command::new(RANKWISE);
    finish(command.arg("info").args(options).envs(OVER_TCP).envs(variables.iter().copied()))
}

/// Checks that a line has each phrase, spacing aside.
#[track_caller]
fn shows(ended: Ended, phrases: &[&str]) -> String {
    let text = String::from_utf8(ended.succeeded().stdout).unwrap();
    let lines: Vec<_> = text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
    for phrase in phrases {
        assert!(lines.iter().any(|line| line.contains(phrase)), "no `{phrase}` in:\n{text}");
    }
    text
}

#[test]
fn it_says_what_a_job_would_use() {
    let build = [rankwise::VERSION, "Launcher: none", rankwise_datatype::instruction_set(), "libfabric.so"];
    shows(info(&[], &[]), &build);
    shows(info(&[], &[]), &["on lo (loopback, which reaches no other host)", "serves a job on one host"]);
    shows(info(&[], &[("MPIR_CVAR_NOLOCAL", "0")]), &["A job on one host: shared memory"]);
    shows(finish(run("-n 1").args([RANKWISE, "info"]).envs(OVER_TCP)), &["Launcher: rankwise run"]);
}

#[test]
fn a_network_that_cannot_start_does_not_end_the_listing() {
    for (name, value) in
        [("RANKWISE_OFI_LIBRARY", "/no/such/libfabric.so"), ("FI_PROVIDER", "nonesuch"), ("RANKWISE_NETWORK", "verbs")]
    {
        shows(info(&[], &[(name, value)]), &["several hosts cannot start", value, "RANKWISE_STATS (unset)"]);
    }
}

#[test]
fn controls_are_listed_when_set_or_asked_for() {
    let variables = [("MPIR_CVAR_BCAST_INTRA_ALGORITHM", "binomial"), ("RANKWISE_STAT", "x")];
    let phrases = ["* MPIR_CVAR_BCAST_INTRA_ALGORITHM binomial (default: auto)", "the nearest is RANKWISE_STATS"];
    let other = "MPIR_CVAR_ALLREDUCE_INTRA_ALGORITHM";
    assert!(!shows(info(&[], &variables), &phrases).contains(other));
    assert!(shows(info(&["--all"], &variables), &phrases).contains(other));
}

#[test]
fn a_bad_setting_is_an_error() {
    info(&[], &[("RANKWISE_NETWORK", "pigeon")]).failed(1, &["RANKWISE_NETWORK=pigeon", "ofi"]);
}

#[test]
fn the_manual_lists_the_settings() {
    let (page, tables) = (fs::read_to_string(PAGE).unwrap(), shows(info(&["--manual"], &[]), &["RANKWISE_LOG"]));
    let (prose, listed) = page.split_once(MARK).expect("the page has its mark");
    if std::env::var_os("UPDATE_DOCS").is_some() {
        fs::write(PAGE, [prose, MARK, &tables].concat()).unwrap();
    } else {
        assert!(listed == tables, "docs/settings.md is out of date. {MARK}");
    }
}
