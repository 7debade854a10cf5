//! One line of a collective's table of algorithms.

use super::{Knob, Params, Restriction, Scope};
use crate::{Builder, Call};

pub(crate) type Build = fn(&Call, &Params, &mut Builder);

#[derive(Debug)]
pub(crate) struct Row {
    pub(crate) name: &'static str,
    pub(crate) aliases: &'static [&'static str],
    pub(crate) scope: Scope,
    pub(crate) build: Build,
    pub(crate) summary: &'static str,
    pub(crate) cost: &'static str,
    pub(crate) needs: &'static [Restriction],
    /// Further restrictions that MPICH puts on the blocking form alone.
    pub(crate) blocking_needs: &'static [Restriction],
    /// What the nonblocking form becomes, with no fallback, where its restrictions fail.
    pub(crate) stand_in: Option<&'static str>,
    pub(crate) knobs: &'static [Knob],
    /// Whether, at radix 2 and kept in rank order, it gives its collective's one reproducible association.
    pub(crate) reproducible: bool,
    pub(crate) beyond_mpich: bool,
}

impl Row {
    pub(crate) const fn new(name: &'static str, build: Build, summary: &'static str, cost: &'static str) -> Self {
        Self {
            name,
            aliases: &[],
            scope: Scope::Intra,
            build,
            summary,
            cost,
            needs: &[],
            blocking_needs: &[],
            stand_in: None,
            knobs: &[],
            reproducible: false,
            beyond_mpich: false,
        }
    }

    /// The same algorithm under a name that statistics keep apart.
    pub(crate) const fn named(self, name: &'static str) -> Self {
        Self { name, ..self }
    }

    pub(crate) const fn aliases(self, aliases: &'static [&'static str]) -> Self {
        Self { aliases, ..self }
    }

    pub(crate) const fn inter(self) -> Self {
        Self { scope: Scope::Inter, ..self }
    }

    pub(crate) const fn needs(self, needs: &'static [Restriction]) -> Self {
        Self { needs, ..self }
    }

    pub(crate) const fn blocking_needs(self, blocking_needs: &'static [Restriction]) -> Self {
        Self { blocking_needs, ..self }
    }

    pub(crate) const fn stand_in(self, name: &'static str) -> Self {
        Self { stand_in: Some(name), ..self }
    }

    pub(crate) const fn knobs(self, knobs: &'static [Knob]) -> Self {
        Self { knobs, ..self }
    }

    pub(crate) const fn reproducible(self) -> Self {
        Self { reproducible: true, ..self }
    }

    pub(crate) const fn beyond_mpich(self) -> Self {
        Self { beyond_mpich: true, ..self }
    }
}
