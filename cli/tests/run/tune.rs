//! `rankwise tune`. Which algorithm wins depends on the machine, so only what holds either way is checked.

use std::path::Path;
use std::process::Command;
use std::{fs, str};

use serde_json::{Value, json};

use crate::harness::{OVER_TCP, RANKWISE, finish, run};

fn job(ranks: usize, arguments: &str, folder: &Path) -> Command {
    let mut command = run(&format!("-n {ranks}"));
    command.arg(RANKWISE).args(arguments.split_whitespace()).current_dir(folder);
    command
}

#[test]
fn its_files_are_read_by_the_next_job() {
    for cliques in ["1", "2"] {
        let folder = tempfile::tempdir().unwrap();
        let in_folder = |arguments| {
            let mut command = job(3, arguments, folder.path());
            command.envs(OVER_TCP).env("MPIR_CVAR_NOLOCAL", "0").env("MPIR_CVAR_NUM_CLIQUES", cliques);
            command
        };
        let ended = finish(&mut in_folder("tune --time 4 --ops barrier,bcast,allreduce --sizes 8,32k")).succeeded();
        let text = str::from_utf8(&ended.stdout).unwrap();
        assert!(text.contains("choices changed") && text.lines().any(|row| row.starts_with("barrier ")), "{text}");
        let settings = text.lines().filter_map(|line| line.strip_prefix("export ")?.split_once('='));
        let settings: Vec<_> = settings.map(|(name, path)| (name, path.trim_matches('\''))).collect();
        assert_eq!((settings.len(), fs::read_dir(&folder).unwrap().count()), (2, 2), "{text}");
        let tuned = finish(in_folder("bench --ops barrier,bcast,allreduce --sizes 8,32k --time 0.001").envs(settings));
        assert_eq!(tuned.succeeded().stderr, "");
    }
}

#[test]
fn a_device_file_moves_the_sizes_that_it_names() {
    let folder = tempfile::tempdir().unwrap();
    let bcast = json!([{"up_to": 64, "device": true}, {"device": false}]);
    let file = json!({"format": 1, "communicators": [{"ranks": 2, "hosts": 1, "collectives": {"bcast": bcast}}]});
    fs::write(folder.path().join("file"), file.to_string()).unwrap();
    for (ranks, bytes, layer) in [(2, 64, "device"), (2, 65, "generic"), (3, 65, "device")] {
        let mut command = job(ranks, &format!("bench --ops bcast --sizes {bytes} --time 0.001"), folder.path());
        finish(command.env("RANKWISE_DEVICE_TUNING_FILE", "file").env("RANKWISE_STATS", "stats")).succeeded();
        let stats: Value = serde_json::from_slice(&fs::read(folder.path().join("stats/rank-0.json")).unwrap()).unwrap();
        let calls = stats["collectives"].as_array().unwrap().iter().filter(|entry| entry["name"] == "bcast");
        assert_eq!(Vec::from_iter(calls.map(|entry| &entry["layer"])), [layer]);
    }
}

#[test]
fn it_refuses_before_the_work_and_replaces_nothing() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("mine.device.json"), "mine").unwrap();
    for (ranks, arguments, forced, phrase) in [
        (2, "tune -o mine.json", "auto", "--force"),
        (2, "tune -o missing/file.json", "auto", "cannot write in missing"),
        (2, "tune --ops latency", "auto", "leave it out"),
        (2, "tune --time soon", "auto", "above 0"),
        (1, "tune", "auto", "one rank"),
        (2, "tune", "binomial", "MPIR_CVAR_BCAST_INTRA_ALGORITHM"),
    ] {
        let ended = finish(job(ranks, arguments, folder.path()).env("MPIR_CVAR_BCAST_INTRA_ALGORITHM", forced));
        assert_eq!((ended.status, ended.stderr.matches(phrase).count()), (Some(2), 1), "{}", ended.stderr);
    }
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
    assert_eq!(fs::read_to_string(folder.path().join("mine.device.json")).unwrap(), "mine");
}
