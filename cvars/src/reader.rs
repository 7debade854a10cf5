//! Reading settings, and the record of what was read.

use std::collections::BTreeMap;
use std::fmt;

use crate::{Env, Kind, Setting};

/// A variable whose value cannot be used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{name}={value}: {problem}")]
pub struct Error {
    /// The variable, spelt as the user set it.
    pub name: String,
    /// Its value.
    pub value: String,
    /// What is wrong, and what to do.
    pub problem: String,
}

/// One line of the listing of settings.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    /// The setting's name.
    pub name: String,
    /// The value in force, in its canonical spelling; empty for unset text.
    pub value: String,
    /// The value when unset.
    pub default: String,
    /// Whether the environment sets it.
    pub is_set: bool,
    /// Whether `value` must be the same on all ranks.
    pub must_agree: bool,
    /// The valid values, as a phrase.
    pub valid: String,
    /// What the setting does.
    pub help: String,
}

/// A `RANKWISE_*` variable that is no setting. It displays as the warning to print.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UnknownName {
    /// The variable.
    pub name: String,
    /// The setting whose name is most like it.
    pub nearest: Option<String>,
}

impl fmt::Display for UnknownName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} is not a setting and has no effect", self.name)?;
        self.nearest.iter().try_for_each(|nearest| write!(f, "; the nearest is {nearest}"))
    }
}

/// The candidate that the fewest edits, letter case aside, turn `word` into.
pub fn nearest<S: AsRef<str>>(word: &str, candidates: impl IntoIterator<Item = S>) -> Option<S> {
    // No name is this long, and the distance costs the product of the lengths.
    let word: String = word.chars().take(128).map(|c| c.to_ascii_lowercase()).collect();
    candidates.into_iter().min_by_key(|other| strsim::osa_distance(&word, &other.as_ref().to_ascii_lowercase()))
}

/// Reads settings from an [`Env`] and records each one.
#[derive(Debug)]
pub struct Reader<'env> {
    env: &'env Env,
    entries: BTreeMap<String, Entry>,
    digests: BTreeMap<String, String>,
}

impl<'env> Reader<'env> {
    /// A reader that has read nothing yet.
    pub fn new(env: &'env Env) -> Self {
        Self { env, entries: BTreeMap::new(), digests: BTreeMap::new() }
    }

    /// The environment that it reads.
    pub fn env(&self) -> &'env Env {
        self.env
    }

    /// The value of `setting`. A setting that is read twice is listed once.
    pub fn read<K: Kind>(&mut self, setting: &Setting<'_, K>) -> Result<K::Value, Error> {
        let kind = &setting.kind;
        let mut given: Vec<_> = setting.spellings().filter_map(|name| Some((self.env.get(&name)?, name))).collect();
        let is_set = !given.is_empty();
        if !K::CHECKED_WHEN_OVERRIDDEN {
            given.drain(..given.len().saturating_sub(1));
        }
        let mut value = kind.default_value();
        let default = kind.show(&value);
        for (text, name) in given {
            value = kind.parse(text).ok_or_else(|| Error {
                name,
                value: text.into(),
                problem: format!("not a valid value; use {}", kind.valid()),
            })?;
        }
        let entry = Entry {
            name: setting.name.into(),
            value: kind.show(&value),
            default,
            is_set,
            must_agree: setting.must_agree,
            valid: kind.valid(),
            help: setting.help.into(),
        };
        self.entries.insert(entry.name.clone(), entry);
        Ok(value)
    }

    /// Makes the ranks agree on `digest` in place of the value of `setting`, which has been read. This suits a file,
    /// whose path may differ between hosts while its contents may not.
    pub fn agree_on<K>(&mut self, setting: &Setting<'_, K>, digest: String) {
        self.digests.insert(setting.name.into(), digest);
    }

    /// Every setting read so far, by name.
    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.entries.values()
    }

    /// The names and values that must be the same on all ranks. Ranks that read the same settings list the same names
    /// in the same order.
    pub fn agreed(&self) -> impl Iterator<Item = (&str, &str)> {
        self.entries().filter_map(|entry| {
            let value = self.digests.get(&entry.name).or(entry.must_agree.then_some(&entry.value))?;
            Some((entry.name.as_str(), value.as_str()))
        })
    }

    /// The `RANKWISE_*` variables that no setting answers to. Ask once every setting has been read.
    pub fn unknown_names(&self) -> Vec<UnknownName> {
        self.env
            .names()
            .filter(|name| name.to_ascii_uppercase().starts_with("RANKWISE_") && !self.entries.contains_key(*name))
            .map(|name| UnknownName { name: name.into(), nearest: nearest(name, self.entries.keys()).cloned() })
            .collect()
    }
}
