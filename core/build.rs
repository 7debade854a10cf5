//! Records the facts of the build, for `rankwise info` and `MPI_Get_library_version`.

use std::env;
use std::path::Path;
use std::process::Command;

fn git(arguments: &[&str]) -> Option<String> {
    let output = Command::new("git").args(arguments).output().ok().filter(|output| output.status.success())?;
    Some(String::from_utf8(output.stdout).ok()?.trim().to_owned())
}

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    // An unpacked copy may lie inside some other project's repository.
    let revision = Path::new("../.git").exists().then(|| git(&["rev-parse", "--short=12", "HEAD"])).flatten();
    if let Some(log) = revision.as_ref().and_then(|_| git(&["rev-parse", "--git-path", "logs/HEAD"]))
        && Path::new(&log).exists()
        && env::var("PROFILE").is_ok_and(|profile| profile == "release")
    {
        // Rebuilding at every commit is worth it only for what gets installed.
        println!("cargo::rerun-if-changed={log}");
    }
    let mut features: Vec<_> =
        env::vars().filter_map(|(name, _)| Some(name.strip_prefix("CARGO_FEATURE_")?.to_lowercase())).collect();
    features.sort();
    let features = if features.is_empty() { "none".to_owned() } else { features.join(" ") };
    let [target, profile] = ["TARGET", "PROFILE"].map(|name| env::var(name).expect("cargo sets it"));
    let revision = revision.as_deref().unwrap_or("unknown");
    println!("cargo::rustc-env=RANKWISE_BUILD=revision {revision}, {target}, {profile}, features: {features}");
}
