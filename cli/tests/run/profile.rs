//! `RANKWISE_PROFILE` and `rankwise report`.

use std::fs;
use std::path::Path;
use std::process::Command;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::{Ended, OVER_TCP, RANKWISE, Running, build_c, eventually, finish, run};

fn report(folder: &Path) -> Ended {
    finish(Command::new(RANKWISE).arg("report").arg(folder).arg("--svg"))
}

fn text(folder: &Path) -> String {
    String::from_utf8(report(folder).succeeded().stdout).unwrap()
}

fn first_under<'a>(text: &'a str, title: &str) -> &'a str {
    text.lines().skip_while(|line| !line.starts_with(title)).nth(1).unwrap_or_else(|| panic!("{text}"))
}

#[test]
fn the_slow_rank_and_the_heavy_pair_are_named() {
    let folder = build_c("imbalanced");
    let profile = folder.path().join("new/profile");
    for (ranks, transport) in [("-n 6", &[][..]), ("-n 5", &OVER_TCP)] {
        finish(
            run(ranks)
                .arg(folder.path().join("imbalanced"))
                .env("RANKWISE_PROFILE", &profile)
                .envs(transport.iter().copied()),
        )
        .succeeded();
        let text = text(&profile);
        assert!(first_under(&text, "Costliest").starts_with("  MPI_Allreduce          <ring> & \"halo\""), "{text}");
        assert!(first_under(&text, "Ranks that others").starts_with("  rank 2 on "), "{text}");
        assert!(first_under(&text, "Heaviest").starts_with("  ranks 1 and 3 exchanged 40 MiB"), "{text}");
        assert!(text.lines().count() <= 24 && text.contains("earlier jobs") == (ranks == "-n 5"), "{text}");
    }
    let saved: Value = serde_json::from_slice(&fs::read(profile.join("profile-0.json")).unwrap()).unwrap();
    assert_eq!((&saved["peers"]["1"]["bytes"], &saved["peers"]["1"]["messages"]), (&json!(20_000), &json!(20)));
    let allreduce = saved["calls"].as_array().unwrap().iter().find(|row| row["call"] == "MPI_Allreduce").unwrap();
    assert_eq!(
        (&allreduce["count"], &allreduce["bytes"], &allreduce["sizes"][0]),
        (&json!(20), &json!(160), &json!(20))
    );
    let picture = fs::read_to_string(profile.join("report.svg")).unwrap();
    assert!(picture.contains("on &lt;ring&gt; &amp; ") && !picture.contains("<ring>"));
}

#[test]
fn a_job_that_is_killed_leaves_what_it_had() {
    let folder = build_c("imbalanced");
    let job = Running::start(run("-n 4 ./imbalanced hang").current_dir(&folder).env("RANKWISE_PROFILE", "."));
    let is_stuck = |text: &[u8]| {
        let text = String::from_utf8_lossy(text);
        text.contains("ranks 0-1,3, last seen in MPI_Allreduce")
            && text.contains("rank 2, last seen outside MPI")
            && text.contains("  rank 2 on ")
    };
    eventually(|| is_stuck(&report(folder.path()).stdout).then_some(()));
    job.signal(Signal::KILL);
    job.finish();
    assert!(text(folder.path()).contains("Not finalized"));
}

#[test]
fn a_rust_program_is_profiled() {
    let folder = tempfile::tempdir().unwrap();
    let bench = [RANKWISE, "bench", "--ops", "bcast", "--sizes", "8", "--time", "0.01"];
    finish(run("-n 2").args(bench).env("RANKWISE_PROFILE", folder.path())).succeeded();
    assert!(text(folder.path()).contains("MPI_Bcast"));
}

/// Each rank waits for the next, which has waited for the one after it.
#[test]
fn format_1_of_1000_ranks_opens_and_waits_are_followed_to_their_cause() {
    let folder = tempfile::tempdir().unwrap();
    for rank in 0..1000 {
        let late = if rank == 637 { 0.0 } else { 8.0 };
        let call = json!({"call": "MPI_Sendrecv", "communicator": "a\u{1b}[2J", "count": 5, "seconds": late + 1.0,
            "late_seconds": late, "bytes": 500, "sizes": [0, 0, 5, 0, 0, 0, 0, 0, 0]});
        let peer = json!({"messages": 5, "bytes": 500, "late_seconds": late});
        let profile = json!({"format": 1, "job": "1", "rank": rank, "ranks": 1000, "host": format!("n{}", rank / 100), "started": 1.0,
            "seconds": 10.0, "finished": true, "unfinished_calls": [], "calls": [call], "peers": {((rank + 1) % 1000).to_string(): peer}});
        fs::write(folder.path().join(format!("profile-{rank}.json")), profile.to_string()).unwrap();
    }
    let text = text(folder.path());
    assert_eq!(first_under(&text, "Ranks that others"), "  rank 637 on n6 caused 7992 s of waiting, 100% of all");
    assert!(!text.contains('\u{1b}') && fs::metadata(folder.path().join("report.svg")).unwrap().len() < 200_000);
}

#[test]
fn bad_folders_and_files_get_one_message() {
    let folder = tempfile::tempdir().unwrap();
    report(folder.path()).failed(1, &["no profile", "RANKWISE_PROFILE="]);
    for (contents, phrase) in [("{\"format\": 2}", "later Rankwise"), ("{\"format\": 1", "no profile")] {
        fs::write(folder.path().join("profile-0.json"), contents).unwrap();
        report(folder.path()).failed(1, &["profile-0.json", phrase]);
    }
    finish(run("-n 1").args([RANKWISE, "bench"]).env("RANKWISE_PROFILE", "/dev/null/x"))
        .failed(1, &["/dev/null/x", "RANKWISE_PROFILE"]);
}
