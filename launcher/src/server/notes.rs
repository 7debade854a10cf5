//! What the launcher says about a job that has not failed.

use rankwise_pmi::format_ranks;

use super::LauncherServer;
use crate::failure::this_host;
use crate::placement::LaunchMethod;
use crate::protocol::Stream;

impl LauncherServer<'_> {
    pub(super) fn report_hosts(&self) {
        for node in self.hosts.iter().map(|host| &host.node) {
            let method = match node.method {
                LaunchMethod::Fork => "directly",
                LaunchMethod::RemoteShell => "through the remote shell",
                LaunchMethod::Srun => "through srun",
            };
            let ranks = format_ranks(node.ranks.iter().map(|&(rank, _)| rank));
            self.output.say(Stream::Err, format!("rankwise: starting {ranks} on {}, {method}", node.name));
        }
    }

    pub(super) fn report_binding(&self, host: u32, rank: u32, mut processors: Vec<usize>) {
        processors.sort_unstable();
        let range =
            |run: &[usize]| if let [first, .., last] = run { format!("{first}-{last}") } else { run[0].to_string() };
        let ranges = Vec::from_iter(processors.chunk_by(|a, b| a + 1 == *b).map(range)).join(",");
        let place = if ranges.is_empty() { "not bound".to_owned() } else { format!("bound to processors {ranges}") };
        self.output.say(Stream::Err, format!("rankwise: rank {rank} on {} is {place}", self.name(host)));
    }

    /// In Hydra's form, which scripts read. A rank whose end was not seen counts as killed.
    pub(super) fn report_exit_codes(&self) {
        let code = |(rank, _): &(u32, u32)| self.exit_codes.get(rank).unwrap_or(&libc::SIGKILL).to_string();
        let lines = self
            .hosts
            .iter()
            .map(|host| format!("[{}] {}", host.node.name, Vec::from_iter(host.node.ranks.iter().map(code)).join(",")));
        self.output
            .say(Stream::Out, format!("[mpiexec@{}] Exit codes: {}", this_host(), Vec::from_iter(lines).join("\n")));
    }

    pub(super) fn warn_of_other_library(&mut self, rank: u32, path: Option<String>) {
        if !std::mem::replace(&mut self.has_warned_of_library, true) {
            let path = path.map(|path| format!(", {path},")).unwrap_or_default();
            let cause = "a program's RPATH overrides LD_LIBRARY_PATH, so pass -preload to replace that library";
            self.output.say(
                Stream::Err,
                format!(
                    "rankwise: warning: rank {rank} runs on another MPI library{path} and not on Rankwise; {cause}"
                ),
            );
        }
    }
}
