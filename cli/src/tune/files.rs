//! The two files that a set of outcomes makes.

use rankwise_algorithms::{Collective, Form};
use rankwise_device::{Layer, SizeRange, write_tuning_file};
use serde_json::{Map, Value, json};

use super::candidate::Candidate;
use super::search::Outcome;

/// The communicators that the outcomes hold for.
#[derive(Clone, Copy)]
pub(super) struct Shape {
    pub(super) ranks: u32,
    pub(super) hosts: u32,
}

/// Turns one collective's outcomes into size ranges, each with its upper bound and its `choice`. A bound lies midway
/// between two measured sizes, and neighbours with equal choices are merged.
fn ranges<T: PartialEq>(outcomes: &[Outcome], choice: impl Fn(&Outcome) -> T) -> Vec<(Option<u64>, T)> {
    let bounds = outcomes.windows(2).map(|pair| Some(1 << pair[0].bytes.ilog2().midpoint(pair[1].bytes.ilog2())));
    let mut ranges: Vec<_> = bounds.chain([None]).zip(outcomes.iter().map(choice)).collect();
    ranges.reverse();
    ranges.dedup_by(|earlier, later| earlier.1 == later.1);
    ranges.reverse();
    ranges
}

fn by_collective(outcomes: &[Outcome]) -> impl Iterator<Item = (Collective, &[Outcome])> {
    let all = outcomes.chunk_by(|a, b| a.collective == b.collective).map(|outcomes| (outcomes[0].collective, outcomes));
    all.filter(|(_, outcomes)| outcomes.iter().any(|outcome| outcome.winner.is_some()))
}

/// A tuning file in MPICH's format. Nonblocking calls run the same plans, so they get the same choices.
pub(super) fn selection(outcomes: &[Outcome], Shape { ranks, hosts }: Shape) -> String {
    let only = |quantity: &str, value: u32, then: Value| json!({format!("{quantity}<{value}"): {}, format!("{quantity}<={value}"): then});
    let mut file = Map::new();
    for (collective, outcomes) in by_collective(outcomes) {
        for form in [Form::Blocking, Form::Nonblocking] {
            let leaves =
                ranges(outcomes, |outcome| outcome.winner.as_ref().map_or(json!({}), |(winner, _)| winner.leaf(form)));
            let key = |bound: Option<u64>| bound.map_or("any".to_owned(), |bound| format!("avg_msg_size<={bound}"));
            let by_size = leaves.into_iter().map(|(bound, leaf)| (key(bound), leaf)).collect();
            let by_shape = only("comm_size", ranks, only("comm_avg_ppn", ranks / hosts, Value::Object(by_size)));
            file.insert(format!("collective={}", form.name_of(collective)), json!({"comm_type=intra": by_shape}));
        }
    }
    format!("{:#}\n", Value::Object(file))
}

/// The sizes at which the device takes each collective over.
pub(super) fn device(outcomes: &[Outcome], Shape { ranks, hosts }: Shape) -> String {
    let is_device = |Outcome { winner, default: (usual, _), .. }: &Outcome| {
        winner.as_ref().map_or(usual.layer == Layer::Device, |(winner, _)| *winner == Candidate::Device)
    };
    let choices = by_collective(outcomes).map(|(collective, outcomes)| {
        (
            collective,
            ranges(outcomes, is_device).into_iter().map(|(up_to, device)| SizeRange { up_to, device }).collect(),
        )
    });
    write_tuning_file(ranks, hosts, choices)
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use rankwise_algorithms::{Algorithm, Call, Controls, Group, Key, NodeMap, Scope, Selector};
    use rankwise_cvars::{Env, Reader};
    use rankwise_device::Usage;

    use super::*;

    fn outcomes() -> Vec<Outcome> {
        let (collective, layer) = (Collective::Allreduce, Layer::Device);
        let recexch =
            Candidate::Generic(Algorithm::named(collective, Scope::Intra, "recexch").unwrap(), vec!["k=4".into()]);
        let default = (Usage { collective, layer, algorithm: "hier", calls: 1 }, 2.0);
        let winners = [(8, None), (512, Some(recexch.clone())), (8192, Some(recexch)), (1 << 20, None)];
        let outcome = |(bytes, winner): (_, Option<_>)| Outcome {
            collective,
            bytes,
            default,
            winner: winner.zip(Some(1.0)),
            tried_all: true,
        };
        winners.map(outcome).into()
    }

    #[test]
    fn a_winner_is_chosen_near_its_sizes_and_on_its_shape_alone() {
        let file = selection(&outcomes(), Shape { ranks: 8, hosts: 8 });
        let env = Env::from_pairs([("MPIR_CVAR_COLL_SELECTION_TUNING_JSON_FILE", "file")]);
        let controls = Arc::new(Controls::read(&mut Reader::new(&env), |_| Ok(file.as_bytes())).unwrap());
        assert_eq!(controls.warnings(), [""; 0]);
        let is_chosen = |(ranks, bytes, form)| {
            let (nodes, key) = (NodeMap::one_per_node(ranks), Key { form, ..Key::new(Collective::Allreduce, bytes) });
            let selection = Selector::new(controls.clone()).select(&Call::new(key, Group::new(0, &nodes))).unwrap();
            selection.chosen.to_string().starts_with("recexch k=4")
        };
        let blocking = [(8, 64), (8, 72), (8, 65536), (8, 65544), (7, 512), (9, 512)]
            .map(|(ranks, bytes)| (ranks, bytes, Form::Blocking));
        assert_eq!(blocking.map(is_chosen), [false, true, true, false, false, false]);
        assert!(is_chosen((8, 512, Form::Nonblocking)));
    }

    #[test]
    fn the_device_gives_way_where_it_has_lost() {
        let file: Value = serde_json::from_str(&device(&outcomes(), Shape { ranks: 8, hosts: 2 })).unwrap();
        let expected = json!([{"up_to": 64, "device": true}, {"up_to": 65536, "device": false}, {"device": true}]);
        assert_eq!(file["communicators"][0]["collectives"]["allreduce"], expected);
    }
}
