//! Registered memory: the cache, and the limit on what a user may lock.

use crate::harness::{Ended, Job};
use crate::host::{self, Network, User};

/// The KiB that most distributions let an ordinary user lock.
const LIMIT: u64 = 8 << 10;

fn run_limited(network: Network, arguments: &str) -> Ended {
    network.run_as(User::Ordinary(LIMIT), network.job(2, arguments))
}

on_both_networks!(
    replaced_pages_are_registered_anew,
    nothing_is_cached_without_userfaultfd,
    fork_and_system_leave_transfers_right,
    a_buffer_used_100_times_is_registered_once,
    a_message_above_the_locked_limit_arrives_after_one_warning,
);

/// Checks each rank's hits and misses.
#[track_caller]
fn check_registrations(ended: Ended, expected: [u64; 2]) {
    for rank in &ended.stats {
        assert_eq!(["hits", "misses"].map(|key| rank["registrations"][key].as_u64().unwrap()), expected);
    }
}

fn replaced_pages_are_registered_anew(network: Network) {
    check_registrations(run_limited(network, "replace"), [7, 7]);
}

fn nothing_is_cached_without_userfaultfd(network: Network) {
    check_registrations(run_limited(network, &format!("--forbid {} replace", libc::SYS_userfaultfd)), [0, 14]);
}

#[test]
fn without_userfaultfd_verbs_copies_short_buffers_and_keeps_allocated_ones() {
    let run = |scenario| run_limited(Network::Verbs, &format!("--forbid {} {scenario}", libc::SYS_userfaultfd));
    check_registrations(run("reuse 100"), [0, 0]);
    // Each of the three allocations is registered once, for four transfers.
    check_registrations(run("reuse 100 --allocated"), [9, 3]);
}

fn fork_and_system_leave_transfers_right(network: Network) {
    network.run(network.job(2, "spawn"));
}

fn a_buffer_used_100_times_is_registered_once(network: Network) {
    check_registrations(run_limited(network, "ping-pong 4 100"), [99, 1]);
}

fn a_message_above_the_locked_limit_arrives_after_one_warning(network: Network) {
    // A rank's first long message may go through the pools untried. Rank 0 sends twice, and rank 1 once.
    let Ended { stderr, .. } = run_limited(network, "ping-pong 9 3");
    let warnings = |rank| stderr.lines().filter(|line| line.contains(&format!("rank {rank} "))).count();
    assert!(warnings(0) == 1 && warnings(1) <= 1, "{stderr}");
    assert!(stderr.lines().all(|line| line.contains("limit is 8 MiB") && line.contains("ulimit -l")), "{stderr}");
}

#[test]
fn auto_warns_once_and_takes_tcp_where_too_little_may_be_locked() {
    let job = Job::scenario(2, "send-then-finalize").networked().with("FI_TCP_IFACE=lo FI_NET_IFACE=lo");
    let (ended, _) = host::run(User::Ordinary(64), job);
    assert_eq!(ended.stderr.lines().count(), 1, "{}", ended.stderr);
    assert!(["tcp", "64 KiB", "ulimit -l"].iter().all(|phrase| ended.stderr.contains(phrase)), "{}", ended.stderr);
    assert_eq!(ended.stats[0]["transports"]["ofi"]["provider"], "tcp");
    assert!(ended.sent_bytes("ofi") > 0);
}
