//! Standard input, output and error.

use std::io::{Read, Write};
use std::process::{Command, Stdio};
use std::thread;

use rustix::process::Signal;

use crate::harness::{RANKWISE, Running, assert_gone, finish, run, script};

#[test]
fn lines_stay_whole() {
    // `head` and `fold` write in blocks that end in the middle of lines.
    let ended = finish(&mut script("-n 4", r"{ head -c 900000 /dev/zero | tr '\0' $PMI_RANK; echo; } | fold -w 9000"));
    let expected = ["0", "1", "2", "3"].map(|rank| vec![rank.repeat(9000); 100]).concat();
    assert!(ended.succeeded().sorted_lines() == expected);
}

#[test]
fn input_reaches_rank_0_alone_and_any_bytes_come_back() {
    let mut bytes: Vec<u8> = (0..100_000u32).map(|i| (i ^ i >> 8) as u8).collect();
    bytes.resize(3 << 20, 0xff);
    let mut job = Running::start(run("-n 3 cat").stdin(Stdio::piped()));
    let (mut stdin, sent) = (job.child.stdin.take().unwrap(), bytes.clone());
    thread::spawn(move || stdin.write_all(&sent));
    assert!(job.finish().succeeded().stdout == bytes);
}

#[test]
fn an_endless_line_is_not_buffered_whole() {
    let mut job = Running::start(&mut run("cat /dev/zero"));
    job.stdout.as_mut().unwrap().read_exact(&mut vec![0; 4 << 20]).unwrap();
    job.signal(Signal::TERM);
    assert_eq!(job.finish().status, Some(143));
}

#[test]
fn labels_mark_both_streams_and_unfinished_lines() {
    let ended = finish(&mut script("-l -n 2", "printf 'one\\ntwo'; [ $PMI_RANK = 0 ] || echo oops >&2")).succeeded();
    assert_eq!(ended.sorted_lines(), ["[0] one", "[0] two", "[1] one", "[1] two"]);
    assert_eq!(ended.stderr, "[1] oops\n");
}

#[test]
fn a_prompt_shows_before_its_answer() {
    let mut job = Running::start(script("", "printf 'name? '; read -r name; echo hello $name").stdin(Stdio::piped()));
    let mut prompt = [0; 6];
    job.stdout.as_mut().unwrap().read_exact(&mut prompt).unwrap();
    job.child.stdin.take().unwrap().write_all(b"you\n").unwrap();
    assert_eq!((&prompt, &job.finish().succeeded().stdout[..]), (b"name? ", &b"hello you\n"[..]));
}

#[test]
fn a_reader_that_leaves_ends_the_job_quietly() {
    let mut job = Running::start(&mut run("-n 2 yes"));
    assert_eq!(job.lines(1), ["y"]);
    job.stdout = None;
    let ended = job.finish();
    assert_eq!((ended.status, &ended.stderr[..]), (Some(141), ""));
}

#[test]
fn a_reader_that_stalls_does_not_hold_up_signals() {
    let mut job = Running::start(&mut script("", "echo $$; exec yes"));
    let pids = job.lines(1);
    job.stdout.as_mut().unwrap().read_exact(&mut vec![0; 1 << 20]).unwrap();
    job.signal(Signal::TERM);
    assert_eq!(job.child.wait().unwrap().code(), Some(143));
    assert_gone(&pids);
}

#[test]
fn lost_output_is_a_failure() {
    finish(Command::new("sh").args(["-c", "\"$0\" run echo result >/dev/full", RANKWISE])).failed(1, &["output"]);
}
