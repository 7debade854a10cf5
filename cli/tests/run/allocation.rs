//! Jobs whose hosts come from a scheduler's allocation or `HYDRA_HOST_FILE`.

use std::fs;
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use rustix::process::{Pid, Signal, kill_process, kill_process_group};

use crate::harness::{Ended, RANKWISE, Running, eventually, finish, in_namespaces, run};

/// Prints a rank and its host.
const PLACE: [&str; 3] = ["sh", "-c", "echo $PMI_RANK $(hostname)"];

/// What `srun` says of `--cpu-bind=none` where Slurm binds nothing, as in `ci/slurm`.
const NO_BINDING: &str = "srun: cluster configuration lacks support for cpu binding\n";

/// The host of each rank, in the order of the ranks.
#[track_caller]
fn hosts_of(ended: Ended) -> String {
    let ended = ended.succeeded();
    Vec::from_iter(ended.sorted_lines().iter().map(|line| line.split_once(' ').unwrap().1)).join(" ")
}

/// Sets variables that are separated by `;`.
fn with<'a>(command: &'a mut Command, variables: &str) -> &'a mut Command {
    command.envs(variables.split(';').map(|pair| pair.split_once('=').unwrap()))
}

#[test]
fn the_environment_gives_the_hosts_unless_options_do() {
    if !in_namespaces("hosts") {
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("slots"), "n1\nn1\nn2\nn2\nlogin.example\n").unwrap();
    fs::write(folder.path().join("mine"), "n3:2\rn1\r").unwrap();
    let slurm = "SLURM_JOB_NODELIST=n[1-3];SLURM_TASKS_PER_NODE=2(x2),1";
    for (variables, options, hosts) in [
        ("PBS_NODEFILE=slots", "", "n1 n1 n2 n2 login"),
        ("PBS_NODEFILE=slots", "-n 3", "n1 n1 n2"),
        ("PBS_NODEFILE=slots", "-ppn 1", "n1 n2 login"),
        ("PBS_NODEFILE=slots;PMI_LAUNCHER=rankwise", "-n 2", "n1 n1"),
        ("LSB_DJOB_HOSTFILE=slots", "", "n1 n1 n2 n2 login"),
        ("LSB_MCPU_HOSTS=n2 2 n3 1 ", "", "n2 n2 n3"),
        ("LSB_HOSTS=n3 n3 n1", "", "n3 n3 n1"),
        (slurm, "", "n1 n1 n2 n2 n3"),
        (&format!("{slurm};SLURM_NTASKS=4"), "", "n1 n1 n2 n2"),
        (&format!("{slurm};SLURM_NTASKS=5"), "-ppn 1", "n1 n2 n3"),
        (&format!("{slurm};HYDRA_HOST_FILE=mine"), "", "n3 n3 n1"),
        ("HYDRA_HOST_FILE=absent", "-hosts n2", "n2"),
        ("SLURM_JOB_NODELIST=n[", "-f mine", "n3 n3 n1"),
        ("PBS_NODEFILE=slots", &format!("-n 1 {RANKWISE} run -n 3"), "n1 n1 n1"),
    ] {
        let ended = finish(with(run(options).args(PLACE), variables).current_dir(&folder));
        assert_eq!(hosts_of(ended), hosts, "{variables} {options}");
    }
}

#[test]
fn a_bad_allocation_is_refused_with_its_variable() {
    for (variables, words) in [
        ("SLURM_JOB_NODELIST=n[1-4000000000]", ["SLURM_JOB_NODELIST", "nodes"]),
        ("SLURM_JOB_NODELIST=localhost;SLURM_TASKS_PER_NODE=4(x2)", ["SLURM_TASKS_PER_NODE", "1 node"]),
        ("SLURM_JOB_NODELIST=localhost;SLURM_TASKS_PER_NODE=4000000000", ["ranks at most", "fewer"]),
        ("PBS_NODEFILE=/no/such/file", ["PBS_NODEFILE", "/no/such/file"]),
        ("LSB_DJOB_HOSTFILE=/dev/null", ["LSB_DJOB_HOSTFILE", "no host"]),
        ("HYDRA_HOST_FILE=/dev/zero", ["HYDRA_HOST_FILE", "16 MiB"]),
    ] {
        finish(with(&mut run("-launcher fork true"), variables)).failed(2, &words);
    }
    finish(&mut run("-launcher slurm true")).failed(2, &["-launcher slurm", "salloc"]);
}

/// `rankwise run` in a new Slurm job.
fn salloc(request: &str, options: &str) -> Command {
    let mut command = Command::new("salloc");
    command.arg("--quiet").args(request.split(' ')).args([RANKWISE, "run"]).args(options.split_whitespace());
    command.stdin(Stdio::null());
    command
}

fn slurm_says(command: &str) -> String {
    String::from_utf8(finish(Command::new("sh").args(["-c", command])).succeeded().stdout).unwrap()
}

#[test]
fn a_slurm_job_script_runs_its_tasks_through_srun() {
    if !in_namespaces("slurm") {
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    let script = r#""$LAUNCHER" run sh -c 'echo $PMI_SIZE step $SLURM_STEP_ID cpus $SLURM_CPUS_PER_TASK'
        "$LAUNCHER" run -n 1 -launcher fork sh -c 'echo forked $SLURM_STEP_ID'"#;
    let mut sbatch = Command::new("sbatch");
    sbatch.args(["--wait", "-n", "4", "-c", "2", "-o", "log", "--wrap", script]).env("LAUNCHER", RANKWISE);
    finish(sbatch.current_dir(&folder)).succeeded();
    let log = fs::read_to_string(folder.path().join("log")).unwrap();
    assert_eq!(log.replace(NO_BINDING, ""), "4 step 0 cpus 2\n".repeat(4) + "forked\n");

    // From an interactive step too, although that holds all the job's processors.
    let mut step = Command::new("srun");
    step.args(["-n", "2", "sh", "-c", "[ $SLURM_PROCID = 1 ] || \"$0\" run printenv SLURM_STEP_ID", RANKWISE]);
    assert_eq!(finish(step.stdin(Stdio::null())).succeeded().stdout, b"1\n1\n");
}

#[test]
fn a_slurm_job_on_several_nodes_runs_on_them_all() {
    if !in_namespaces("slurm") {
        return;
    }
    let job = |options| salloc("-p cluster -N 3 -n 5", options);
    let place = ["sh", "-c", "[ $SLURMD_NODENAME = $(hostname) ] && echo $PMI_RANK $(hostname)/$SLURM_STEP_NUM_NODES"];
    assert_eq!(hosts_of(finish(job("").args(place))), "n1/1 n1/1 n2/2 n2/2 n3/2");
    assert_eq!(hosts_of(finish(job("-hosts n3,n2,n1").args(place))), "n3/1 n2/2 n1/2");
    assert_eq!(hosts_of(finish(job("-hosts login,n2").args(PLACE))), "login n2");
    assert_eq!(finish(&mut job("-launcher ssh printenv SLURM_STEP_ID")).stdout, b"");

    let bench = [RANKWISE, "bench", "--ops", "allreduce", "--sizes", "8,64k", "--time", "0.001"];
    let ended = finish(job("-genv FI_PROVIDER tcp -genv RANKWISE_NETWORK ofi").args(bench)).succeeded();
    assert!(String::from_utf8_lossy(&ended.stdout).contains("ranks: 5"));

    let bytes: Vec<u8> = (0..3u32 << 20).map(|i| (i ^ i >> 8) as u8).collect();
    let mut cat = Running::start(job("cat").stdin(Stdio::piped()));
    let (mut stdin, sent) = (cat.child.stdin.take().unwrap(), bytes.clone());
    std::thread::spawn(move || stdin.write_all(&sent));
    assert!(cat.finish().succeeded().stdout == bytes);
}

#[test]
fn a_job_that_fails_in_slurm_says_why_and_leaves_no_step() {
    if !in_namespaces("slurm") {
        return;
    }
    // The allocation outlives each launcher, so that its end cleans up after none.
    slurm_says("salloc --no-shell -p cluster -N 3");
    let job = |options: &str| {
        let mut command = run(options);
        with(&mut command, "SLURM_JOB_ID=1;SLURM_JOB_NODELIST=n[1-3]").process_group(0);
        command
    };
    let without_remark = |ended: Ended| Ended { stderr: ended.stderr.replace(NO_BINDING, ""), ..ended };
    let assert_no_step = || eventually(|| slurm_says("squeue --steps --noheader").is_empty().then_some(()));

    let text =
        "echo cmd=barrier_in >&$PMI_FD; read -r _ <&$PMI_FD; [ $PMI_RANK = 2 ] || exec sleep 300; echo last; exit 3";
    assert_eq!(without_remark(finish(job("bash -c").arg(text))).failed(3, &["rank 2 on n3"]).stdout, b"last\n");
    assert_no_step();

    type Kill = fn(Pid, Signal) -> rustix::io::Result<()>;
    let kills: [(Kill, _, _); 3] = [
        (kill_process, Signal::TERM, Some(143)),
        (kill_process_group, Signal::INT, Some(130)),
        (kill_process_group, Signal::KILL, None),
    ];
    for (kill, signal, status) in kills {
        let mut running = Running::start(job("sh -c").arg("echo ready; exec sleep 300"));
        running.lines(3);
        kill(Pid::from_child(&running.child), signal).unwrap();
        let ended = without_remark(running.finish());
        assert_eq!((ended.status, ended.stderr.lines().count()), (status, 1), "{}", ended.stderr);
        assert_no_step();
    }

    let ended = finish(job("true").env("SLURM_JOB_ID", "99"));
    assert!(ended.status == Some(1) && ended.stderr.contains("srun exited with status 1"), "{}", ended.stderr);
}
