//! The manual's tables of algorithms, which come from the registry.

use std::fs;

use rankwise_algorithms::{Algorithm, Collective, Controls, Form, Scope};
use rankwise_cvars::{Env, Reader};

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/algorithms.md");
const MARK: &str = "<!-- The rest is generated: UPDATE_DOCS=1 cargo test -p rankwise-algorithms manual -->\n";

fn row(algorithm: Algorithm, reader: &Reader) -> String {
    let names: Vec<_> = [algorithm.name()].iter().chain(algorithm.aliases()).map(|name| format!("`{name}`")).collect();
    let marks = [
        (algorithm.scope() == Scope::Inter, " (inter)"),
        (algorithm.is_beyond_mpich(), " †"),
        (algorithm.collective().is_reduction() && algorithm.is_reproducible(), " ‡"),
    ];
    let marks: String = marks.into_iter().filter_map(|(applies, mark)| applies.then_some(mark)).collect();
    let needs = algorithm.restrictions(Form::Blocking).map(|need| {
        let always = algorithm.restrictions(Form::Nonblocking).any(|other| other == need);
        format!("{need}{}", if always { "" } else { " (blocking form only)" })
    });
    let mut variables = Vec::new();
    for (_, name) in algorithm.parameters(Form::Blocking).chain(algorithm.parameters(Form::Nonblocking)) {
        let entry = reader.entries().find(|entry| entry.name == name).expect("every parameter is a setting");
        let text = format!("`{}={}`", name.trim_start_matches("MPIR_CVAR_"), entry.default);
        if !variables.contains(&text) {
            variables.push(text);
        }
    }
    let needs = needs.collect::<Vec<_>>().join("; ");
    let cells = [&(names.join(", ") + &marks), algorithm.summary(), algorithm.cost(), &needs, &variables.join(" ")];
    format!("| {} |\n", cells.join(" | "))
}

fn tables() -> String {
    let env = Env::default();
    let mut reader = Reader::new(&env);
    Controls::read(&mut reader, |path| fs::File::open(path)).unwrap();
    let table = |collective| {
        Algorithm::all()
            .filter(|other| other.collective() == collective)
            .map(|algorithm| row(algorithm, &reader))
            .collect()
    };
    let tables: [(Collective, String); _] = Collective::ALL.map(|collective| (collective, table(collective)));
    let section = |alike: &[(Collective, String)]| {
        let names: Vec<_> = alike.iter().map(|(collective, _)| collective.name()).collect();
        format!(
            "\n### {}\n\n| Value | How it works | Cost | Needs | Parameters |\n|---|---|---|---|---|\n{}",
            names.join(", "),
            alike[0].1
        )
    };
    tables.chunk_by(|one, other| one.1 == other.1).map(section).collect()
}

#[test]
fn the_manual_lists_the_registry() {
    let page = fs::read_to_string(PAGE).unwrap();
    let (prose, listed) = page.split_once(MARK).expect("the page has its mark");
    if std::env::var_os("UPDATE_DOCS").is_some() {
        fs::write(PAGE, [prose, MARK, &tables()].concat()).unwrap();
    } else {
        assert!(listed == tables(), "docs/algorithms.md is out of date; its mark says how to update it");
    }
}
