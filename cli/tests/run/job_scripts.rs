//! The options that job scripts give Hydra and Open MPI's `mpirun`, compared with those launchers.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use crate::harness::{Ended, build_c, finish, in_namespaces, installed, run};
use crate::pmi::peer;

const MASK: &str = "echo $PMI_RANK$OMPI_COMM_WORLD_RANK $(grep Cpus_allowed_list /proc/self/status)";
const BOTH_STREAMS: &str = "echo out; echo err >&2";

fn hydra() -> Command {
    Command::new(peer("mpich/bin/mpiexec"))
}

fn open_mpi() -> Command {
    let mut command = Command::new(peer("ompi/bin/mpirun"));
    command.arg("--allow-run-as-root");
    command
}

fn with(mut launcher: Command, options: &str, text: &str, folder: &Path) -> Ended {
    launcher.args(options.split_whitespace()).args(["sh", "-c", text].iter().filter(|_| !text.is_empty()));
    finish(launcher.env("A", "a").env("B", "b").current_dir(folder).stdin(Stdio::null()))
}

/// Checks that both launchers print the same lines, and returns ours.
fn same_as(theirs: Command, options: &str, text: &str) -> String {
    let [theirs, ours] = [theirs, run("")].map(|launcher| with(launcher, options, text, "/".as_ref()));
    assert!(!ours.stdout.is_empty(), "{options}: {}", ours.stderr);
    assert_eq!(
        (ours.status, ours.sorted_lines()),
        (theirs.status, theirs.sorted_lines()),
        "{options}: {}",
        theirs.stderr
    );
    ours.sorted_lines().join("|")
}

#[test]
fn ranks_are_bound_as_under_hydra() {
    for place in [
        "core",
        "core:2",
        "l1cache",
        "l2cache",
        "l3cache",
        "socket",
        "numa",
        "rr",
        "user:1,0",
        "user:0+1",
        "user:0-1,0",
    ] {
        same_as(hydra(), &format!("-n 2 -bind-to {place}"), MASK);
    }
    for options in ["-map-by socket -bind-to core", "-map-by hwthread -bind-to socket", "-map-by core:2 -bind-to core"]
    {
        same_as(hydra(), &format!("-n 2 {options}"), MASK);
    }
    finish(&mut run("-bind-to user:1000 true")).failed(1, &["processor 1000", "-bind-to"]);
}

#[test]
fn memory_comes_from_where_it_is_asked_for() {
    for (policy, shown) in
        [("none", "default"), ("firsttouch", "local"), ("bind:0", "bind:0"), ("interleave:0", "interleave:0")]
    {
        let ended = with(run("-membind"), policy, "head -n 1 /proc/self/numa_maps | cut -d ' ' -f 2", "/".as_ref());
        assert_eq!(ended.succeeded().sorted_lines(), [shown]);
    }
    finish(&mut run("-membind bind:1000 true")).failed(1, &["memory policy", "-membind"]);
}

#[test]
fn output_is_marked_and_filed_as_under_hydra() {
    let hosts = "-launcher fork -hosts a,b -n 2";
    assert_eq!(
        same_as(hydra(), &format!("{hosts} -prepend-pattern %r/%g/%p/%h/%%:"), BOTH_STREAMS),
        "0/0/0/a/%:out|1/0/1/b/%:out"
    );
    for launcher in [hydra(), run("")] {
        let folder = tempfile::tempdir().unwrap();
        let ended = with(
            launcher,
            &format!("{hosts} -outfile-pattern out.%r -errfile-pattern err"),
            BOTH_STREAMS,
            folder.path(),
        );
        assert_eq!((ended.stdout.len(), &*ended.stderr), (0, ""));
        let files = ["out.0", "out.1", "err"].map(|name| fs::read_to_string(folder.path().join(name)).unwrap());
        assert_eq!(files, ["out\n", "out\n", "err\nerr\n"]);
    }
    finish(&mut run("-outfile-pattern /no/such/%r echo")).failed(1, &["/no/such/0"]);
    let codes = same_as(
        hydra(),
        "-bootstrap fork -hosts a:2,b -n 3 -disable-auto-cleanup -print-all-exitcodes",
        "exit $((PMI_RANK % 2))",
    );
    assert!(codes.starts_with("[b] 0|[mpiexec@") && codes.ends_with("] Exit codes: [a] 0,256"), "{codes}");
}

#[test]
fn variables_are_sent_as_under_hydra() {
    if !in_namespaces("hosts") {
        return;
    }
    for (options, expected) in [
        ("-genvall", "ab"),
        ("-envall", "ab"),
        ("-genvnone", ""),
        ("-envnone", ""),
        ("-genvlist B,C", "b"),
        ("-envlist A", "a"),
        ("-genvnone -envall", "ab"),
    ] {
        let options = format!("-iface switch -bootstrap ssh -bootstrap-exec ssh -hosts n1 {options} -n 1");
        assert_eq!(same_as(hydra(), &options, "echo [$A$B]"), format!("[{expected}]"));
    }
}

#[test]
fn a_configuration_file_is_read_as_under_hydra() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("job");
    let clean = "# two programs\n-n 2 -env C c printenv C\n\n-n 1 printenv A\n";
    fs::write(&path, clean).unwrap();
    let options = format!("-l -configfile {}", path.display());
    let lines = same_as(hydra(), &options, "");
    assert_eq!(lines, "[0] c|[1] c|[2] a");
    fs::write(&path, format!("\u{feff}{}", clean.trim_end().replace('\n', "\r\n"))).unwrap();
    assert_eq!(with(run(""), &options, "", folder.path()).sorted_lines().join("|"), lines);
}

#[test]
fn the_universe_and_the_scheduler_are_chosen_as_under_hydra() {
    let ask = "echo cmd=init pmi_version=1 pmi_subversion=1 >&$PMI_FD; read -r _ <&$PMI_FD; echo cmd=get_universe_size >&$PMI_FD; \
               read -r reply <&$PMI_FD; echo $reply | grep -o ' size=[0-9]*'; echo cmd=finalize >&$PMI_FD; read -r _ <&$PMI_FD";
    let [theirs, ours] = [hydra(), run("")]
        .map(|mut launcher| finish(launcher.args(["-usize", "17", "-n", "1", "bash", "-c", ask])).stdout);
    assert_eq!([&*theirs, &*ours], [b" size=17\n"; 2]);

    let nodes = tempfile::NamedTempFile::new().unwrap();
    fs::write(&nodes, "a\nb\n").unwrap();
    for (manager, ranks) in [("pbs", 2), ("user", 1)] {
        for mut launcher in [hydra(), run("")] {
            launcher.args(["-launcher", "fork", "-rmk", manager, "echo"]).env("PBS_NODEFILE", nodes.path());
            assert_eq!(finish(launcher.stdin(Stdio::null())).stdout.len(), ranks, "{launcher:?}");
        }
    }
}

#[test]
fn a_job_ends_at_its_time_limit() {
    finish(run("sleep 300").env("MPIEXEC_TIMEOUT", "1")).failed(1, &["time limit of 1 s"]);
    finish(&mut run("--timeout 1 sleep 300")).failed(1, &["time limit of 1 s"]);
    finish(run("true").env("MPIEXEC_TIMEOUT", "-1")).succeeded();
    finish(run("true").env("MPIEXEC_TIMEOUT", "1h")).failed(2, &["MPIEXEC_TIMEOUT", "'1h'"]);
}

#[test]
fn options_do_what_they_do_under_open_mpi() {
    if !in_namespaces("hosts") {
        return;
    }
    assert_eq!(same_as(open_mpi(), "--oversubscribe -np 3 -x A -x C=c=d", "echo $A$C"), "ac=d|ac=d|ac=d");
    assert_eq!(same_as(open_mpi(), "--tag-output -np 1", BOTH_STREAMS), "[1,0]<stdout>: out");
    for options in [
        "-np 1 --map-by slot:PE=1",
        "-np 1 --map-by socket:PE=1",
        "--map-by ppr:1:socket:PE=1",
        "-np 1 --map-by socket",
    ] {
        same_as(open_mpi(), options, MASK);
    }
    assert_eq!(same_as(open_mpi(), "--oversubscribe -npernode 2", "echo x"), "x|x");
}

#[test]
fn open_mpis_mappings_place_ranks_on_hosts() {
    for (options, hosts) in [
        ("--map-by node", "0a 1b 2a 3a"),
        ("--map-by ppr:2:node", "0a 1a 2b 3b"),
        ("-N 1", "0a 1b"),
        ("--map-by slot", "0a 1a 2a 3b"),
    ] {
        let ended = with(run("-launcher fork -H a:3,b -prepend-pattern %r%h"), options, "echo", "/".as_ref());
        assert_eq!(ended.succeeded().sorted_lines().join(" "), hosts);
    }
}

#[test]
fn the_launcher_says_what_it_does_when_asked() {
    let said = |options| {
        finish(run("-launcher fork -hosts a -n 2").args(str::split(options, ' ')).arg("true")).succeeded().stderr
    };
    let bindings = "rankwise: rank 0 on a is bound to processors 1\nrankwise: rank 1 on a is bound to processors 0-1\n";
    assert_eq!(said("--report-bindings -bind-to user:1,0+1"), bindings);
    assert_eq!(
        said("-verbose -bind-to user:1,0+1"),
        format!("rankwise: starting ranks 0-1 on a, directly\n{bindings}")
    );
    let warning = said("--mca btl ^tcp -mca pml ucx");
    assert!(warning.lines().count() == 1 && warning.contains("--mca"), "{warning}");
}

#[test]
fn an_error_quotes_the_option_as_it_was_typed() {
    for (options, phrase) in [
        ("-frob true", "'-frob'"),
        ("-np 0 true", "for '-np'"),
        ("-n 0 true", "for '-n'"),
        ("true : -npernode x true", "for '-npernode'"),
        ("--map-by core:PE=0 true", "for '--map-by'"),
        ("-bootstrap=pigeon true", "for '-bootstrap'"),
        ("-membind nexttouch true", "for '-membind'"),
        ("-prepend-pattern %z true", "for '-prepend-pattern'"),
        ("-configfile /no/such/file", "-configfile /no/such/file"),
        ("-configfile /dev/zero", "no configuration file"),
    ] {
        let ended = finish(&mut run(options));
        assert!(ended.status == Some(2) && ended.stderr.contains(phrase), "{options}: {}", ended.stderr);
    }
}

#[test]
fn a_program_whose_rpath_names_mpich_is_reported_and_can_be_moved() {
    let folder = tempfile::tempdir().unwrap();
    let source = r#"#include <mpi.h>
        #include <stdio.h>
        int main(void) { char text[MPI_MAX_LIBRARY_VERSION_STRING]; int n;
            MPI_Init(0, 0); MPI_Get_library_version(text, &n); printf("%.5s\n", text); return MPI_Finalize(); }"#;
    fs::write(folder.path().join("which.c"), source).unwrap();
    let (mut cc, mpich) = (Command::new("cc"), peer("mpich").display().to_string());
    cc.args(["which.c", &format!("-I{mpich}/include"), &format!("-L{mpich}/lib"), "-lmpi"]);
    finish(cc.arg(format!("-Wl,--disable-new-dtags,-rpath,{mpich}/lib")).current_dir(&folder)).succeeded();
    let launch = |options| {
        let mut mpiexec = Command::new(installed("bin/mpiexec"));
        mpiexec.env("LD_LIBRARY_PATH", installed("lib")).env("FI_TCP_IFACE", "lo").env("UCX_TLS", "self,sm");
        with(mpiexec, options, "", folder.path()).succeeded()
    };
    let kept = launch("-n 2 ./a.out");
    assert_eq!(kept.sorted_lines(), ["MPICH"; 2]);
    assert!(kept.stderr.matches("-preload").count() == 1 && kept.stderr.contains("libmpi.so"), "{}", kept.stderr);
    let moved = launch("-preload -n 2 ./a.out");
    assert_eq!((moved.sorted_lines(), &*moved.stderr), (vec!["Rankw"; 2], ""));
    assert_eq!(
        with(Command::new(installed("bin/mpiexec")), "-preload -n 2 ./hello", "", build_c("hello").path())
            .succeeded()
            .stderr,
        ""
    );
}

#[test]
fn the_compiler_wrapper_answers_mpichs_questions() {
    let shown = |options: &str| {
        String::from_utf8(finish(Command::new(installed("bin/mpicc")).args(options.split(' '))).succeeded().stdout)
            .unwrap()
    };
    for (options, compiler, links) in [
        ("-compile_info", "cc ", false),
        ("-compile-info -cc=clang", "clang ", false),
        ("-link_info", "cc ", true),
        ("-link-info", "cc ", true),
        ("-show-link-info", " -I", true),
        ("-show-compile-info", " -I", false),
    ] {
        let line = shown(options);
        assert!(
            line.starts_with(compiler) && line.contains("/include") && line.contains("-lmpi") == links,
            "{options}: {line}"
        );
    }
}

#[test]
fn man_pages_and_completions_are_installed() {
    for file in [
        "man/man1/rankwise-run.1",
        "bash-completion/completions/rankwise",
        "zsh/site-functions/_rankwise",
        "fish/vendor_completions.d/rankwise.fish",
    ] {
        let text = fs::read_to_string(installed("share").join(file)).unwrap();
        assert!(text.contains("genvlist"), "{file}");
    }
}
