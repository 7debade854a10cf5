//! Tuning files.

use std::io;
use std::sync::Arc;

use rankwise_algorithms::Collective::*;
use rankwise_algorithms::Form::{Blocking, Nonblocking};
use rankwise_algorithms::analysis::Job;
use rankwise_algorithms::{BUILTIN_TUNING, Call, Collective, Controls, Group, Key, NodeMap, Root, Selector};
use rankwise_cvars::{Env, Reader};

use crate::{FILE, chosen, common, job};

const SITE: &str = r#"{"collective=allreduce": {"comm_type=intra": {
  "avg_msg_size <= 4096": {"algorithm=MPIR_Allreduce_intra_recexch": {"k=4": {}, "single_phase_recv=1": {}}},
  "comm_size=pow2": {"count<=1k": {"algorithm=MPIR_Allreduce_intra_naive": {}}},
  "avg_msg_size=any": {"algorithm=MPIR_Allreduce_intra_ring": {}}}}}
"#;

fn tuned(file: &str) -> Arc<Controls> {
    Arc::new(common::try_controls(&[FILE], file.as_bytes()).unwrap())
}

fn problem(file: &str) -> String {
    common::try_controls(&[FILE], file.as_bytes()).unwrap_err().problem
}

/// What the ranks compare for a file with these contents.
fn digest(file: &[u8]) -> String {
    let env = Env::from_pairs([FILE]);
    let mut reader = Reader::new(&env);
    Controls::read(&mut reader, |_| Ok(file)).unwrap();
    reader.agreed().find(|&(name, _)| name == FILE.0).unwrap().1.into()
}

#[test]
fn the_first_match_is_entered_and_the_built_in_tree_takes_the_rest() {
    let site = tuned(SITE);
    assert_eq!(chosen(&site, &job(Allreduce, Blocking, 4, 4096)), "recexch k=4 single_phase_recv=1");
    assert_eq!(chosen(&site, &job(Allreduce, Blocking, 4, 8192)), "naive");
    assert_eq!(chosen(&site, &job(Allreduce, Blocking, 5, 8192)), "ring");
    // A dead end, with no way back to the catch-all; another form; a leaf that cannot run the call.
    assert_eq!(chosen(&site, &job(Allreduce, Blocking, 4, 8200)), "recursive_doubling");
    assert_eq!(chosen(&site, &job(Allreduce, Nonblocking, 4, 4096)), "recursive_doubling");
    let mut ordered = job(Allreduce, Blocking, 5, 8192);
    ordered.key.commutative = false;
    assert_eq!(chosen(&site, &ordered), "recursive_doubling");

    let rule = job(Allreduce, Blocking, 4, 8192).with_call(0, |call| Selector::new(site).select(call)).unwrap().rule;
    assert_eq!(
        rule.to_string(),
        "the tuning file, line 3: collective=allreduce > comm_type=intra > comm_size=pow2 > count<=1k"
    );
}

#[test]
fn a_variable_overrides_the_file_and_fills_in_its_parameters() {
    let with = |pair, file: &str| Arc::new(common::try_controls(&[FILE, pair], file.as_bytes()).unwrap());
    let call = job(Allreduce, Blocking, 4, 8);
    assert_eq!(chosen(&with(("MPIR_CVAR_ALLREDUCE_INTRA_ALGORITHM", "naive"), SITE), &call), "naive");
    let radix = ("MPIR_CVAR_ALLREDUCE_RECEXCH_KVAL", "3");
    assert_eq!(chosen(&with(radix, SITE), &call), "recexch k=4 single_phase_recv=1");
    assert_eq!(chosen(&with(radix, &SITE.replace(r#""k=4": {},"#, "")), &call), "recexch k=3 single_phase_recv=1");
}

#[test]
fn each_condition_tells_two_calls_apart() {
    let base = || Job { nodes: NodeMap::new([0, 0, 1, 1]), ..job(Allreduce, Blocking, 4, 16) };
    let with = |change: fn(&mut Job)| {
        let mut job = base();
        change(&mut job);
        job
    };
    let five = with(|job| job.nodes = NodeMap::new([0, 0, 0, 0, 0]));
    let longer = with(|job| job.key.bytes = 32);
    let cases = [
        ("comm_size<5", base(), five.clone()),
        ("comm_size<=4", base(), five.clone()),
        ("comm_size=pow2", base(), five.clone()),
        ("comm_size=node_comm_size", five.clone(), base()),
        ("comm_avg_ppn<=2", base(), five.clone()),
        ("comm_hierarchy=parent", base(), five.clone()),
        ("comm_hierarchy=flat", five, base()),
        ("avg_msg_size<32", base(), longer.clone()),
        ("total_msg_size<=64", base(), longer.clone()),
        ("count<=2", base(), longer.clone()),
        ("count<pow2", base(), longer),
        ("is_commutative=yes", base(), with(|job| job.key.commutative = false)),
        ("is_op_built_in=yes", base(), with(|job| job.key.builtin_op = false)),
        ("is_sendbuf_inplace=no", base(), with(|job| job.key.in_place = true)),
        ("is_node_consecutive=yes", base(), with(|job| job.nodes = NodeMap::new([0, 1, 0, 1]))),
    ];
    for (key, yes, no) in cases {
        let file = tuned(&format!(r#"{{"{key}": {{"algorithm=MPIR_Allreduce_intra_naive": {{}}}}}}"#));
        assert_eq!([yes, no].map(|job| chosen(&file, &job) == "naive"), [true, false], "{key}");
    }
}

#[test]
fn a_condition_that_could_split_the_ranks_is_skipped_with_a_warning() {
    let file = tuned(
        r#"{"collective=alltoallv": {
          "avg_msg_size<=8": {"algorithm=MPIR_Alltoallv_intra_blocked": {}},
          "any": {"algorithm=MPIR_Alltoallv_intra_pairwise_exchange": {}}},
        "collective=reduce": {"is_sendbuf_inplace=yes": {"algorithm=MPIR_Reduce_intra_ring": {}}}}"#,
    );
    assert_eq!(
        chosen(&file, &Job { weight: |_, to| to.into(), ..job(Alltoallv, Blocking, 4, 8) }),
        "pairwise_exchange"
    );
    let mut in_place = job(Reduce, Blocking, 4, 8);
    in_place.key.in_place = true;
    assert_eq!(chosen(&file, &in_place), "binomial");
    assert_eq!(
        file.warnings(),
        [
            r#"site.json: line 2, key "avg_msg_size<=8": skipped, since the ranks of one alltoallv may differ in it"#,
            r#"site.json: line 4, key "is_sendbuf_inplace=yes": skipped, since the ranks of one reduce may differ in it"#,
        ]
    );
}

#[test]
fn two_groups_answer_alike() {
    let file = tuned(
        r#"{"comm_size<=2": {"algorithm=MPIR_Gather_inter_long": {}},
            "total_msg_size<=40": {"algorithm=MPIR_Gather_inter_short": {}}}"#,
    );
    let between = |bytes| Job { remote: Some(NodeMap::one_per_node(5)), ..job(Gather, Blocking, 1, bytes) };
    assert_eq!([8, 9].map(|bytes| chosen(&file, &between(bytes))), ["short", "linear"]);
}

#[test]
fn leaves_can_defer_to_the_nonblocking_form_and_to_sched_auto() {
    let file = tuned(
        r#"{"collective=bcast": {"algorithm=MPIR_Bcast_allcomm_nb": {}},
            "collective=ibcast": {
              "comm_size<8": {"algorithm=MPIR_Ibcast_intra_gentran_tree": {"k=3": {"tree_type=1": {}}}},
              "any": {"algorithm=MPIR_Ibcast_intra_sched_auto": {}}}}"#,
    );
    assert!(chosen(&file, &job(Bcast, Blocking, 7, 1 << 20)).starts_with("tree k=3 tree_type=knomial_1"));
    assert_eq!(chosen(&file, &job(Bcast, Blocking, 8, 1 << 20)), "scatter_ring_allgather");
}

#[test]
fn what_mpich_tolerates_is_accepted() {
    let file = tuned(
        r#"{"collective=scan": {"comm_type=inter": {"algorithm=MPIR_Scan_intra_smp": {}}},
            "collective=bcast": {"comm_type=inter": {"algorithm=MPIR_Bcast_intra_binomial": {}},
              "any": {"algorithm=MPIR_Bcast_intra_binomial": {"k=4": {}, "topo_overhead=200": {},}}}}"#,
    );
    assert_eq!(
        file.warnings(),
        [
            r#"site.json: line 2, key "algorithm=MPIR_Bcast_intra_binomial": ignored, since the algorithm is for the other comm_type"#,
            r#"site.json: line 3, key "k=4": ignored, since the algorithm has no such parameter"#,
        ]
    );
}

#[test]
fn the_built_in_selection_is_a_clean_tuning_file() {
    assert_eq!(tuned(BUILTIN_TUNING).warnings(), [""; 0]);
}

#[test]
fn ranks_compare_what_a_file_says_however_it_is_saved() {
    let plain = digest(SITE.as_bytes());
    let utf16: Vec<_> = format!("\u{feff}{SITE}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(digest(&utf16), plain);
    assert_eq!(digest(format!("\u{feff}// ours\r\n{}", SITE.replace('\n', "\r\n").to_uppercase()).as_bytes()), plain);
    assert_ne!(digest(SITE.replace("k=4", "k=5").as_bytes()), plain);
    assert_ne!(digest(b"{}"), plain);
}

#[test]
fn a_wrong_file_gets_its_line_and_key_named() {
    let cases = [
        (
            "comm_size=pow2",
            "comm_sise=pow2",
            r#"line 3, key "comm_sise=pow2": no such condition; the nearest is "comm_size=pow2""#,
        ),
        ("count<=1k", "cont<=1k", r#"line 3, key "cont<=1k": no such condition; the nearest is "count<=1k""#),
        ("count<=1k", "count>1k", r#"line 3, key "count>1k": only < and <="#),
        ("4096", "4O96", r#"line 2, key "avg_msg_size <= 4O96": the bound is not a number"#),
        (
            "intra_ring",
            "intra_rung",
            r#"line 4, key "algorithm=MPIR_Allreduce_intra_rung": no such algorithm; use one of auto"#,
        ),
        (
            "Allreduce_intra_ring",
            "Bcast_intra_ring",
            r#"line 4, key "algorithm=MPIR_Bcast_intra_ring": this is an algorithm of bcast"#,
        ),
        ("k=4", "k=1", r#"line 2, key "k=1": not a valid value; use a whole number from 2"#),
        ("k=4", "chunksize=4", r#"line 2, key "chunksize=4": no such parameter; the nearest is chunk_size"#),
        (r#""k=4": {}"#, r#""k": 4"#, r#"line 2, key "k": its value must be an object"#),
        ("comm_size=pow2", "any", r#"line 4, key "avg_msg_size=any": it follows a catch-all"#),
        (
            "algorithm=MPIR_Allreduce_intra_ring",
            "composition=alpha",
            r#"line 4, key "composition=alpha": compositions"#,
        ),
        (r#"pow2": "#, r#"pow2" "#, "line 3, column "),
        (SITE, "", "line 1: a tuning file is one JSON object"),
    ];
    for (right, wrong, expected) in cases {
        let problem = problem(&SITE.replace(right, wrong).replace('\n', "\r\n"));
        assert!(problem.starts_with(expected), "{problem}");
    }
}

#[test]
fn files_that_are_missing_endless_or_too_deep_are_refused() {
    let env = Env::from_pairs([FILE]);
    let missing = Controls::read(&mut Reader::new(&env), |_| Err::<io::Empty, _>(io::ErrorKind::NotFound.into()));
    assert!(
        missing
            .unwrap_err()
            .to_string()
            .ends_with("=site.json: entity not found; name a file that every rank can read")
    );
    let endless = Controls::read(&mut Reader::new(&env), |_| Ok(io::repeat(b' ')));
    assert_eq!(endless.unwrap_err().problem, "a tuning file may have at most 4 MiB");

    let nested = |depth| format!("{}{{}}{}", r#"{"any":"#.repeat(depth), "}".repeat(depth));
    tuned(&nested(32));
    assert_eq!(problem(&nested(33)), r#"line 1, key "any": conditions may be nested at most 32 deep"#);
    assert!(problem(&nested(100_000)).ends_with("nesting depth exceeded"));
}

#[test]
fn the_built_in_selection_leaves_no_call_out() {
    let sizes = (1..=9).chain([16, 24, 64, 100, 256, 1000]);
    let layouts: Vec<_> =
        sizes.flat_map(|ranks| [1, 3].map(|ppn| NodeMap::new((0..ranks).map(|rank| rank / ppn)))).collect();
    for (reproducible, nodes) in ["0", "1"].into_iter().flat_map(|on| layouts.iter().map(move |nodes| (on, nodes))) {
        let controls = crate::controls(&[("RANKWISE_REPRODUCIBLE", reproducible)]);
        for (collective, remote_size) in
            Collective::ALL.into_iter().flat_map(|collective| [(collective, None), (collective, Some(5))])
        {
            let (selector, group) = (Selector::new(controls.clone()), Group { remote_size, ..Group::new(0, nodes) });
            for (shift, flags) in (0..26).flat_map(|shift| (0..16).map(move |flags| (shift, flags))) {
                let [in_place, commutative, builtin_op, one_element] = [1, 2, 4, 8].map(|bit| flags & bit != 0);
                let (bytes, root) = (1 << shift, Root::Rank(0));
                let element_bytes = if one_element && collective.is_reduction() { bytes } else { 1 };
                let key = Key { root, in_place, commutative, builtin_op, element_bytes, ..Key::new(collective, bytes) };
                let call = Call { recv_counts: &[bytes, 0], ..Call::new(key, group) };
                if remote_size.is_none() || collective.runs_between_groups() && !in_place {
                    assert_eq!(selector.select(&call).unwrap().chosen.check(&call), Ok(()));
                }
            }
        }
    }
}
