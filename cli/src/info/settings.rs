//! The record of settings, as a listing and as a page of the manual.

use std::io::{self, Write};

use rankwise_core::Collective;
use rankwise_cvars::Entry;

#[derive(Clone, Copy, PartialEq)]
enum Family {
    General,
    /// Whether the device may take one collective.
    Gate,
    /// One collective's algorithm.
    Algorithm,
    /// A parameter of one collective's algorithms.
    Parameter,
}

fn family(entry: &Entry) -> Family {
    let stem = entry.name.strip_prefix("MPIR_CVAR_").unwrap_or_default().to_ascii_lowercase();
    let stem = stem.strip_prefix('i').unwrap_or(&stem);
    match () {
        () if !Collective::ALL.iter().any(|collective| stem.starts_with(collective.name())) => Family::General,
        () if stem.ends_with("_device_collective") => Family::Gate,
        () if stem.ends_with("_algorithm") => Family::Algorithm,
        () => Family::Parameter,
    }
}

fn or_unset(value: &str) -> &str {
    if value.is_empty() { "(unset)" } else { value }
}

/// Lists the general settings and any others that are set or, with `all`, every one with its meaning.
pub(super) fn list(out: &mut impl Write, entries: &[Entry], all: bool) -> io::Result<()> {
    let shown: Vec<_> =
        entries.iter().filter(|entry| all || entry.is_set || family(entry) == Family::General).collect();
    let width = shown.iter().map(|entry| entry.name.len()).max().unwrap_or(0);
    for Entry { name, value, default, is_set, valid, help, .. } in &shown {
        let mark = if *is_set { '*' } else { ' ' };
        let default = if value == default { String::new() } else { format!("  (default: {})", or_unset(default)) };
        writeln!(out, "{mark} {name:width$}  {}{default}", or_unset(value))?;
        if all {
            writeln!(out, "      {help} Use {valid}.")?;
        }
    }
    match entries.len() - shown.len() {
        0 => Ok(()),
        rest => writeln!(out, "  {rest} controls of single collectives are at their defaults; --all lists them."),
    }
}

/// Writes the tables of docs/settings.md. Members of a family that differ only in name share a row.
pub(super) fn manual(out: &mut impl Write, entries: &[Entry]) -> io::Result<()> {
    let sections = [
        (Family::General, "General"),
        (Family::Gate, "Device collectives"),
        (Family::Algorithm, "Algorithms"),
        (Family::Parameter, "Algorithms' parameters"),
    ];
    for (section, title) in sections {
        let mut rows: Vec<(Vec<String>, String)> = Vec::new();
        for entry in entries.iter().filter(|entry| family(entry) == section) {
            let default = if entry.default.is_empty() { "unset".to_owned() } else { format!("`{}`", entry.default) };
            let agree = if entry.must_agree { "yes" } else { "no" };
            let (name, rest) =
                (format!("`{}`", entry.name), format!("{default} | {} | {} | {agree}", entry.valid, entry.help));
            match rows.iter_mut().find(|(_, other)| section != Family::General && *other == rest) {
                Some((names, _)) => names.push(name),
                None => rows.push((vec![name], rest)),
            }
        }
        writeln!(out, "\n## {title}\n\n| Name | Default | Valid values | Meaning | Agree |\n|---|---|---|---|---|")?;
        rows.iter().try_for_each(|(names, rest)| writeln!(out, "| {} | {rest} |", names.join(" ")))?;
    }
    Ok(())
}
