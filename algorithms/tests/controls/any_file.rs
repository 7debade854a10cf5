//! What must hold of a tuning file, whatever its bytes. The fuzz target shares this file.

use std::sync::Arc;

use rankwise_algorithms::analysis::Job;
use rankwise_algorithms::{Call, Collective, Controls, Key, NodeMap, Root, Selector};
use rankwise_cvars::{Env, Reader};

/// A file is refused with a reason, or else leads all ranks to one algorithm. Returns whether it was accepted.
pub(crate) fn check(file: &[u8]) -> bool {
    let env = Env::from_pairs([("MPIR_CVAR_COLL_SELECTION_TUNING_JSON_FILE", "site.json")]);
    let controls = match Controls::read(&mut Reader::new(&env), |_| Ok(file)) {
        Ok(controls) => Arc::new(controls),
        Err(error) => {
            assert!(!error.problem.is_empty());
            return false;
        }
    };
    for (collective, bytes) in [(Collective::Allreduce, 8), (Collective::Bcast, 1 << 20), (Collective::Alltoall, 64)] {
        let element_bytes = if collective.is_reduction() { 8 } else { 1 };
        let key = Key { root: Root::Rank(0), element_bytes, ..Key::new(collective, bytes) };
        let choose =
            |call: &Call| Selector::new(controls.clone()).select(call).ok().map(|found| found.chosen.to_string());
        let choices: Vec<_> = Job::new(key, NodeMap::one_per_node(3)).map(choose).collect();
        assert!(choices.iter().all(|choice| *choice == choices[0]), "the ranks are split: {choices:?}");
    }
    true
}

#[test]
fn a_damaged_file_is_refused_or_usable() {
    let (mut random, mut accepted) = (fastrand::Rng::with_seed(7), 0);
    for _ in 0..500 {
        let mut file = rankwise_algorithms::BUILTIN_TUNING.as_bytes().to_vec();
        let [to, from] = [(); 2].map(|()| random.usize(..file.len() - 40));
        match random.u8(..3) {
            0 => file[to] = random.u8(..),
            1 => drop(file.drain(to..to + random.usize(1..40))),
            _ => file.copy_within(from..from + random.usize(1..40), to),
        }
        accepted += usize::from(check(&file));
    }
    assert!((1..500).contains(&accepted), "{accepted} files were accepted");
}
