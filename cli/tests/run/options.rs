//! The command line, and what ranks start with.

use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;

use crate::harness::{RANKWISE, finish, run, script};

#[test]
fn arguments_arrive_as_typed() {
    let ended = finish(run("-n 1 printf <%s>").args(["-n", "two words", "", "--", "'\"", "-np", "--help"])).succeeded();
    assert_eq!(ended.stdout, b"<-n><two words><><--><'\"><-np><--help>");
}

#[test]
fn mpiexec_and_mpirun_are_run() {
    let folder = tempfile::tempdir().unwrap();
    for (name, count) in [("mpiexec", "-n 2"), ("mpirun", "-np 2"), ("mpiexec.rankwise", "--np=2 --")] {
        symlink(RANKWISE, folder.path().join(name)).unwrap();
        let ended =
            finish(Command::new(folder.path().join(name)).args(count.split(' ')).args(["printenv", "PMI_RANK"]));
        assert_eq!(ended.succeeded().sorted_lines(), ["0", "1"]);
    }
}

#[test]
fn the_environment_is_passed_on_and_added_to() {
    let ended = finish(run("-env A -1 -genv B=x=y -genv C 3 printenv A B C D").env("C", "old").env("D", "4"));
    assert_eq!(ended.succeeded().stdout, b"-1\nx=y\n3\n4\n");
}

#[test]
fn a_program_is_found_in_the_working_folder() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().canonicalize().unwrap();
    symlink("/bin/sh", path.join("local-shell")).unwrap();
    let ended = finish(run("-n 2 -wdir").arg(&path).args(["local-shell", "-c", "pwd -P"])).succeeded();
    assert_eq!(ended.sorted_lines(), [path.to_str().unwrap(); 2]);
}

#[test]
fn bad_input_gets_one_message() {
    finish(&mut run("-n 4 no-such-program")).failed(127, &["no-such-program", "PATH"]);
    finish(&mut run("-n 4 /dev/null")).failed(126, &["/dev/null", "executable"]);
    finish(&mut run("-n 4 -wdir /no/such/folder true")).failed(1, &["/no/such/folder", "-wdir"]);
    for (options, phrase) in [
        ("-n 0 true", "1 or more"),
        ("-n -2 true", "1 or more"),
        ("-bind-to moon true", "moon"),
        ("-ppn 0 true", "1 or more"),
        ("-hosts a:x true", "slots"),
        ("-f /no/such/file true", "/no/such/file"),
        ("-f /dev/null true", "no host"),
        ("-f /dev/zero true", "no host file"),
        ("-n 4000000000 true", "fewer"),
        ("true :", "PROGRAM"),
        ("-frob true", "frob"),
        ("-n 2", "PROGRAM"),
    ] {
        let ended = finish(&mut run(options));
        assert!(ended.status == Some(2) && ended.stderr.contains(phrase), "{options}: {}", ended.stderr);
    }
}

#[test]
fn ranks_are_bound_when_they_fit() {
    let masks = |options: String| -> Vec<String> {
        let ended = finish(&mut script(&options, "grep Cpus_allowed_list /proc/self/status")).succeeded();
        ended.sorted_lines().into_iter().map(str::to_owned).collect()
    };
    let cpus = rustix::thread::sched_getaffinity(None).unwrap().count() as usize;
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let ours = status.lines().find(|line| line.starts_with("Cpus_allowed_list")).unwrap();

    assert_eq!(masks("-n 1".into()), [ours], "a lone rank's threads have all the cores");
    let mut bound = masks(format!("-n {cpus}"));
    bound.dedup();
    assert!(bound.len() == cpus && bound.iter().all(|mask| !mask.contains(['-', ','])), "{bound:?}");
    assert_eq!(masks(format!("-n {cpus} -bind-to none")), vec![ours; cpus]);
    assert_eq!(masks(format!("-n {}", cpus + 1)), vec![ours; cpus + 1]);
}

#[test]
fn many_ranks_fit_a_low_file_limit_and_inherit_it() {
    let under = |limit| {
        let job = format!("ulimit {limit} && exec \"$0\" run -n 256 sh -c 'ulimit -Sn'");
        finish(Command::new("bash").args(["-c", &job, RANKWISE]))
    };
    assert_eq!(under("-Sn 100").succeeded().sorted_lines(), ["100"; 256]);
    under("-n 100").failed(1, &["256 ranks", "ulimit"]);
}
