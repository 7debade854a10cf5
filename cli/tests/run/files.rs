//! Host files and tuning files, as editors on any system save them.

use std::fs;
use std::process::Command;

use crate::harness::{Ended, OVER_TCP, RANKWISE, finish, run};

const DEVICE_FILE: &str = "{\"format\": 1, \"communicators\": [
    {\"ranks\": 2, \"hosts\": 1, \"collectives\": {\"bcast\": [{\"device\": false}]}}]}\n";

/// The text with each kind of line end, in UTF-8 and in each encoding that a byte-order mark can name.
fn saved_forms(text: &str) -> impl Iterator<Item = Vec<u8>> {
    ["\n", "\r\n", "\r"].into_iter().flat_map(|end| {
        let plain = text.replace('\n', end);
        let marked = format!("\u{feff}{plain}");
        let utf16 = |order: fn(u16) -> [u8; 2]| marked.encode_utf16().flat_map(order).collect();
        [plain.into_bytes(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes), marked.into_bytes()]
    })
}

/// Runs a command in a folder that has these bytes in `file`.
fn with_file(bytes: &[u8], command: &mut Command) -> Ended {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("file"), bytes).unwrap();
    finish(command.current_dir(&folder))
}

#[test]
fn a_host_file_means_the_same_however_it_is_saved() {
    let job = || run("-launcher fork -f file printenv MPI_LOCALNRANKS");
    for bytes in saved_forms("a:2 # the café's\nb\n\nc slots=3\n") {
        assert_eq!(with_file(&bytes, &mut job()).succeeded().sorted_lines(), ["1", "2", "2", "3", "3", "3"]);
    }
    for bytes in saved_forms("a\n\nb:x\n") {
        let ended = with_file(&bytes, &mut job());
        assert!(ended.status == Some(2) && ended.stderr.contains("line 3: \"x\""), "{}", ended.stderr);
    }
}

#[test]
fn a_selection_file_means_the_same_however_it_is_saved() {
    let text = "// ours\n{\"collective=allreduce\": {\n\"algorithm=MPIR_Allreduce_intra_ring\": {}}}\n";
    for bytes in saved_forms(text) {
        let mut explain = Command::new(RANKWISE);
        explain.args(["explain", "allreduce", "-n", "4"]).env("MPIR_CVAR_COLL_SELECTION_TUNING_JSON_FILE", "file");
        let report = String::from_utf8(with_file(&bytes, &mut explain).succeeded().stdout).unwrap();
        assert!(report.contains("chosen  ring") && report.contains("line 3"), "{report}");
    }
}

fn info_with_device_file(bytes: &[u8]) -> Ended {
    with_file(bytes, Command::new(RANKWISE).arg("info").envs(OVER_TCP).env("RANKWISE_DEVICE_TUNING_FILE", "file"))
}

#[test]
fn a_device_tuning_file_means_the_same_however_it_is_saved() {
    for bytes in saved_forms(DEVICE_FILE) {
        info_with_device_file(&bytes).succeeded();
    }
    for bytes in saved_forms(&DEVICE_FILE.replace("false", "no")) {
        info_with_device_file(&bytes).failed(1, &["line 2"]);
    }
}

#[test]
fn a_device_tuning_file_past_its_limit_is_refused_as_too_long() {
    let padding = " ".repeat((1 << 20) - DEVICE_FILE.len());
    info_with_device_file(format!("{padding}{DEVICE_FILE}").as_bytes()).succeeded();
    // Cut at the limit, the first would be valid and the second malformed.
    for text in [format!("{DEVICE_FILE}{padding}x"), format!("{padding}        {DEVICE_FILE}")] {
        info_with_device_file(text.as_bytes()).failed(1, &["RANKWISE_DEVICE_TUNING_FILE", "at most 1 MiB"]);
    }
}
