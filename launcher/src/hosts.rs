//! Host files and host lists, in MPICH's spelling (`name:4`) and Open MPI's (`name slots=4`).

use std::fs::File;
use std::io::Read;
use std::net::Ipv6Addr;
use std::num::NonZeroU32;
use std::path::Path;

use serde::{Deserialize, Serialize};

/// The size of the largest host file, in bytes.
const LONGEST_FILE: u64 = 16 << 20;

/// A list of hosts, with at least one entry. A host may appear more than once.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hosts(pub(crate) Vec<Entry>);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Entry {
    /// As the remote shell takes it, so perhaps `user@host`.
    pub(crate) name: String,
    /// How many ranks it is assigned at a time.
    pub(crate) slots: NonZeroU32,
    /// How many ranks it may have in all.
    pub(crate) max_slots: Option<NonZeroU32>,
}

impl Entry {
    pub(crate) fn new(name: &str, slots: NonZeroU32) -> Result<Self, String> {
        check_name(name).map(|()| Self { name: name.to_owned(), slots, max_slots: None })
    }
}

/// What is wrong with a host file, a list of hosts or a scheduler's allocation.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct BadHosts(pub(crate) String);

impl Hosts {
    /// Reads a host file: a host on each line, with comments after `#`.
    pub fn read(path: &Path) -> Result<Self, BadHosts> {
        let mut bytes = Vec::new();
        let read = File::open(path).and_then(|file| file.take(LONGEST_FILE + 1).read_to_end(&mut bytes));
        if read.map_err(|error| BadHosts(error.to_string()))? as u64 > LONGEST_FILE {
            return Err(BadHosts(format!("it is over {} MiB, so it is no host file", LONGEST_FILE >> 20)));
        }
        Self::from_file(&bytes)
    }

    pub(crate) fn from_file(bytes: &[u8]) -> Result<Self, BadHosts> {
        let text = rankwise_cvars::decode_text(bytes);
        let lines = text.lines().map(|line| line.split('#').next().unwrap_or_default());
        let lines = (1u64..).zip(lines).filter(|(_, line)| !line.trim().is_empty());
        Self::collect(lines.map(|(number, line)| entry(line).map_err(|problem| format!("line {number}: {problem}"))))
    }

    /// The slots of all its entries.
    pub(crate) fn slots(&self) -> u64 {
        self.0.iter().map(|entry| u64::from(entry.slots.get())).sum()
    }

    /// Reads a list such as `a,b:4`.
    pub fn from_list(text: &str) -> Result<Self, BadHosts> {
        Self::collect(text.split(',').filter(|item| !item.trim().is_empty()).map(entry))
    }

    pub(crate) fn collect(entries: impl Iterator<Item = Result<Entry, String>>) -> Result<Self, BadHosts> {
        match entries.collect::<Result<Vec<_>, _>>().map_err(BadHosts)? {
            entries if entries.is_empty() => Err(BadHosts("it names no host".into())),
            entries => Ok(Self(entries)),
        }
    }
}

fn entry(line: &str) -> Result<Entry, String> {
    // Open MPI allows spaces around `=`.
    let line = line.split('=').map(str::trim).collect::<Vec<_>>().join("=");
    let mut words = line.split_whitespace();
    let (host, slots) = split_count(words.next().unwrap_or_default());
    let (mut name, mut slots, mut max_slots) = (host.to_owned(), slots.map(count).transpose()?, None);
    for word in words {
        match word.split_once('=') {
            Some(("slots" | "count" | "cpu", value)) => slots = Some(count(value)?),
            Some(("max_slots" | "max-slots", value)) => max_slots = Some(count(value)?),
            Some(("user" | "username", user)) => name = format!("{user}@{host}"),
            _ => return Err(format!("{} is not understood; write HOST, HOST:N or HOST slots=N", excerpt(word))),
        }
    }
    check_name(host).and_then(|()| check_name(&name))?;
    Ok(Entry { name, slots: slots.or(max_slots).unwrap_or(NonZeroU32::MIN), max_slots })
}

/// Accepts only what is safe in a remote shell's command line, where a leading dash would begin an option.
pub(crate) fn check_name(name: &str) -> Result<(), String> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_.:@%".contains(c);
    if name.is_empty() || name.starts_with('-') || !name.chars().all(is_plain) {
        return Err(format!("{} is not a host's name or address", excerpt(name)));
    }
    Ok(())
}

/// Splits `name:count`. An IPv6 address takes a count only if it is in brackets.
fn split_count(word: &str) -> (&str, Option<&str>) {
    let (name, count) = match word.rsplit_once(':') {
        Some((name, count)) if !word.ends_with(']') && word.parse::<Ipv6Addr>().is_err() => (name, Some(count)),
        _ => (word, None),
    };
    (name.strip_prefix('[').and_then(|name| name.strip_suffix(']')).unwrap_or(name), count)
}

pub(crate) fn count(text: &str) -> Result<NonZeroU32, String> {
    text.parse().map_err(|_| format!("{} is not a number of slots, 1 or more", excerpt(text)))
}

/// Quotes the user's text in a message, or its beginning if it is long.
pub(crate) fn excerpt(text: &str) -> String {
    let start = &text[..text.floor_char_boundary(120)];
    format!("{start:?}{}", if start.len() < text.len() { "..." } else { "" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_spellings_are_read() {
        let file =
            "\u{feff}# racks\r\n\r\na\r\n b:4 # big\nc slots = 2 max_slots=3\nd\tmax-slots=5 user=me\nfe80::1\n[::1]:2";
        let hosts = Hosts::from_file(file.as_bytes()).unwrap();
        let read: Vec<_> = hosts.0.iter().map(|entry| (&*entry.name, entry.slots.get())).collect();
        assert_eq!(read, [("a", 1), ("b", 4), ("c", 2), ("me@d", 5), ("fe80::1", 1), ("::1", 2)]);
        assert_eq!(Hosts::from_list("a, b:4,").unwrap().0, hosts.0[..2]);
    }

    #[test]
    fn mistakes_are_named_with_their_line() {
        for (line, failed_rank) in
            [("a:0", "\"0\""), ("a slots=x", "\"x\""), ("a b", "\"b\""), ("-oX", "-oX"), (":2", "\"\""), ("a;b", "a;b")]
        {
            let problem = Hosts::from_file(format!("ok\n\n{line}").as_bytes()).unwrap_err().0;
            assert!(problem.starts_with("line 3") && problem.contains(failed_rank), "{problem}");
        }
        assert_eq!(Hosts::from_file(b"# nothing\n").unwrap_err().0, "it names no host");
    }
}
