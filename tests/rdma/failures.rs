//! Ranks that die, and valgrind.

use crate::harness::either;
use crate::host::{self, Network, User};

on_both_networks!(survivors_get_right_data_or_the_name_of_the_dead);

fn survivors_get_right_data_or_the_name_of_the_dead(network: Network) {
    for seed in 0..either(5, 1) {
        let job = network.job(3, &format!("--survive casualty killed {seed}"));
        let Some((ended, packets)) = host::attempt(User::Tester, job) else { return };
        ended.check_survivors(3, "SIGKILL");
        assert!(packets > 0, "{}", ended.command);
    }
}

#[test]
fn valgrind_takes_what_an_adapter_writes_for_defined() {
    // Valgrind has its own complaints about libibverbs, so only those about the scenario's loop count.
    let job = Network::Verbs.job(2, "--valgrind defined");
    let Some(ended) = Network::Verbs.run_as(User::Tester, job) else { return };
    let is_about_the_data = |line: &str| line.contains(" at 0x") && line.contains("definedness.rs");
    assert!(!ended.stderr.lines().any(is_about_the_data), "{}", ended.stderr);
}
