//! One-sided communication, with the C programs of `abi/tests/c`.

use crate::harness::Ended;
use crate::host::{Network, User};
use crate::programs::run_c;

on_both_networks!(
    the_adapter_reads_and_writes_while_the_target_sleeps,
    the_adapter_does_atomics_if_allowed,
    memory_that_cannot_be_locked_takes_active_messages,
    errors,
);

/// What each origin of `passive_target.c` issues.
const PUTS_AND_GETS: u64 = 9;
const ACCUMULATES: u64 = 20;

fn run_program(network: Network, user: User, name: &str, arguments: &[&str]) -> Ended {
    let ended = run_c(network, user, &["-n", "3"], name, arguments);
    assert_eq!(ended.stdout.matches("of 3 passed").count(), 3, "{}", ended.stderr);
    ended
}

/// The native operations of an origin, and those that its target carried out.
fn ways(network: Network, user: User, arguments: &[&str]) -> [u64; 2] {
    let ended = run_program(network, user, "passive_target", arguments);
    ["native", "active_message"].map(|way| ended.stats[1]["rma"][way].as_u64().unwrap())
}

fn the_adapter_reads_and_writes_while_the_target_sleeps(network: Network) {
    for flavor in ["created", "allocated"] {
        assert_eq!(ways(network, User::Tester, &[flavor, "256"]), [PUTS_AND_GETS, ACCUMULATES]);
    }
}

fn the_adapter_does_atomics_if_allowed(network: Network) {
    assert_eq!(
        ways(network, User::Tester, &["allocated", "256", "acc_single_intrinsic"]),
        [PUTS_AND_GETS + ACCUMULATES, 0]
    );
}

fn memory_that_cannot_be_locked_takes_active_messages(network: Network) {
    assert_eq!(ways(network, User::Ordinary(8192), &["created", "16384"]), [0, PUTS_AND_GETS + ACCUMULATES]);
}

fn errors(network: Network) {
    run_program(network, User::Tester, "window_errors", &[]);
}
