//! The declaration of one setting.

use std::ops::RangeInclusive;

use crate::{Choice, FilePath, Flag, Integer, Size, Text};

/// MPICH's prefixes, weakest first. A setting is declared with the last.
const PREFIXES: [&str; 3] = ["MPICH_", "MPIR_PARAM_", "MPIR_CVAR_"];

/// An environment variable with a type, a default and a line of help.
///
/// Declare it as a constant, or borrow a generated name. One named `MPIR_CVAR_X` also answers to `MPIR_PARAM_X` and
/// `MPICH_X`, in falling order of strength.
#[derive(Clone, Copy, Debug)]
pub struct Setting<'a, K> {
    pub(crate) name: &'a str,
    pub(crate) help: &'a str,
    pub(crate) kind: K,
    pub(crate) must_agree: bool,
    aliases: &'a [&'a str],
}

impl<'a, K> Setting<'a, K> {
    /// A setting of any [`Kind`](crate::Kind).
    pub const fn new(name: &'a str, kind: K, help: &'a str) -> Self {
        Self { name, help, kind, must_agree: false, aliases: &[] }
    }

    /// Marks the setting as one whose value must be the same on all ranks of a job.
    pub const fn must_agree(mut self) -> Self {
        self.must_agree = true;
        self
    }

    /// Gives the setting other names, which are weaker than every spelling of its own.
    pub const fn aliases(mut self, aliases: &'a [&'a str]) -> Self {
        self.aliases = aliases;
        self
    }

    /// The variable's name.
    pub const fn name(&self) -> &'a str {
        self.name
    }

    /// Every variable that sets this setting, weakest first.
    pub(crate) fn spellings(&self) -> impl Iterator<Item = String> {
        self.aliases.iter().chain([&self.name]).flat_map(|name| match name.strip_prefix(PREFIXES[2]) {
            Some(stem) => PREFIXES.map(|prefix| [prefix, stem].concat()).to_vec(),
            None => vec![name.to_string()],
        })
    }
}

impl<'a> Setting<'a, Flag> {
    /// A setting that is on or off.
    pub const fn flag(name: &'a str, default: bool, help: &'a str) -> Self {
        Self::new(name, Flag { default }, help)
    }
}

impl<'a> Setting<'a, Integer> {
    /// A whole number in `range`.
    pub const fn integer(name: &'a str, default: i64, range: RangeInclusive<i64>, help: &'a str) -> Self {
        Self::new(name, Integer { default, min: *range.start(), max: *range.end() }, help)
    }
}

impl<'a> Setting<'a, Size> {
    /// A number of bytes.
    pub const fn size(name: &'a str, default: u64, help: &'a str) -> Self {
        Self::new(name, Size { default, ..Size::ANY }, help)
    }

    /// Refuses sizes outside `range`.
    pub const fn within(mut self, range: RangeInclusive<u64>) -> Self {
        self.kind.min = *range.start();
        self.kind.max = *range.end();
        self
    }
}

impl<'a, T> Setting<'a, Choice<'a, T>> {
    /// One of `words`.
    pub const fn choice(name: &'a str, default: T, words: &'a [(&'a str, T)], help: &'a str) -> Self {
        Self::new(name, Choice { default, words }, help)
    }
}

impl<'a> Setting<'a, Text> {
    /// Optional text.
    pub const fn text(name: &'a str, help: &'a str) -> Self {
        Self::new(name, Text, help)
    }
}

impl<'a> Setting<'a, FilePath> {
    /// An optional path.
    pub const fn path(name: &'a str, help: &'a str) -> Self {
        Self::new(name, FilePath, help)
    }
}
