//! `rankwise bench`.

use std::process::Command;

use serde_json::{Value, json};

use crate::harness::{OVER_TCP, RANKWISE, finish, run};

fn bench(ranks: usize, options: &str) -> Command {
    let mut command = run(&format!("-n {ranks}"));
    command.args([RANKWISE, "bench"]).args(options.split_whitespace());
    command
}

fn report(command: &mut Command) -> Value {
    serde_json::from_slice(&finish(command).succeeded().stdout).unwrap()
}

#[test]
fn every_operation_gives_right_results() {
    for (ranks, rewrite) in [(1, ""), (2, "--rewrite"), (3, ""), (4, "--rewrite")] {
        let options = format!("--all --sizes 0,12,70k --time 0.001 --json {rewrite}");
        let report = report(bench(ranks, &options).envs(OVER_TCP));
        let facts = [&report["format"], &report["ranks"], &report["rewrite"]];
        assert_eq!(facts, [&json!(1), &json!(ranks), &json!(!rewrite.is_empty())]);
        let results = report["results"].as_array().unwrap();
        assert_eq!(results.len(), 1 + 3 * if ranks == 1 { 15 } else { 17 });
        assert!(results.iter().all(|result| result["seconds"] == result["batch_seconds"][3]));
        let sizes = |name: &str| {
            Value::from_iter(results.iter().filter(|cell| cell["operation"] == name).map(|cell| cell["bytes"].clone()))
        };
        assert_eq!([sizes("bcast"), sizes("scan")], [json!([0, 12, 71680]), json!([0, 16, 71680])]);
    }
}

#[test]
fn the_report_names_the_transports() {
    for (cliques, transports) in [("1", json!(["shm"])), ("2", json!(["shm", "ofi"])), ("3", json!(["ofi"]))] {
        let mut command = bench(3, "--ops barrier --time 0.001 --json");
        let report = report(command.envs(OVER_TCP).env("MPIR_CVAR_NOLOCAL", "0").env("MPIR_CVAR_NUM_CLIQUES", cliques));
        assert_eq!(report["transports"], transports);
        assert_eq!(report["provider"].as_str().is_some_and(|name| name.starts_with("tcp")), cliques != "1");
    }
}

#[test]
fn the_table_has_a_header_and_a_row_for_each_size() {
    let ended = finish(bench(2, "--ops latency,bcast --sizes 8,1M --time 0.001").envs(OVER_TCP)).succeeded();
    let text = String::from_utf8(ended.stdout).unwrap();
    assert!(text.contains("ranks: 2, transport: ofi, provider: tcp"), "{text}");
    let cells: Vec<Vec<_>> = text.lines().skip(4).take(4).map(|row| row.split_whitespace().take(2).collect()).collect();
    assert_eq!(cells, [["latency", "8"], ["latency", "1M"], ["bcast", "8"], ["bcast", "1M"]]);
}

#[test]
fn bad_options_and_help_are_shown_once() {
    for (ranks, options, phrase) in [
        (3, "--sizes 8,4q", "such as 4096"),
        (3, "--ops allreduse", "invalid value"),
        (3, "--time -1", "above 0"),
        (3, "--fast", "unexpected argument"),
        (1, "--ops latency", "needs two ranks"),
    ] {
        let ended = finish(&mut bench(ranks, options));
        assert_eq!((ended.status, ended.stderr.matches(phrase).count()), (Some(2), 1), "{}", ended.stderr);
    }
    let help = String::from_utf8(finish(&mut bench(3, "--help")).succeeded().stdout).unwrap();
    assert_eq!(help.matches("Usage:").count(), 1);
}

#[test]
fn the_plot_has_a_panel_for_each_operation_and_a_dot_for_each_size() {
    let folder = tempfile::tempdir().unwrap();
    finish(bench(2, "--ops barrier,bcast,latency --sizes 0,1k,64k --time 0.001 --svg plot.svg").current_dir(&folder))
        .succeeded();
    let plot = std::fs::read_to_string(folder.path().join("plot.svg")).unwrap();
    // Only the curves are this thick.
    let counts = ["stroke-width=\"2\" points", "<circle", "NaN", "inf"].map(|part| plot.matches(part).count());
    assert_eq!(counts, [3, 7, 0, 0], "{plot}");
}
