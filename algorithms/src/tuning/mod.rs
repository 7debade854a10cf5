//! Tuning files: MPICH's decision trees, in which keys are conditions and leaves are algorithms.

mod condition;
mod parse;

use std::fmt;
use std::sync::{Arc, LazyLock};

pub(crate) use condition::message_sizes;
use condition::{Condition, Situation};
pub(crate) use parse::MAX_BYTES;

use crate::select::Choice;
use crate::{Call, Collective, Form, Group, Param, Scope};

/// The built-in selection, which is a tuning file like any other.
pub const BUILTIN_TUNING: &str = include_str!("builtin.json");

pub(crate) static BUILTIN: LazyLock<Tuning> =
    LazyLock::new(|| Tuning::parse(BUILTIN_TUNING.as_bytes()).expect("the built-in tuning file is valid"));

/// A parsed tuning file.
#[derive(Debug)]
pub(crate) struct Tuning {
    root: Node,
    /// What was accepted but will have no effect.
    pub(crate) warnings: Vec<String>,
    /// A hash of its keys and their nesting, which spacing, line ends and comments do not change.
    pub(crate) digest: u64,
}

/// A decision tree. Of its branches, the first whose condition holds is taken, and there is no way back.
#[derive(Debug)]
pub(crate) struct Node(Decision);

#[derive(Debug)]
enum Decision {
    Branches(Vec<(Condition, Node)>),
    Leaf(Arc<Leaf>),
}

#[derive(Debug)]
pub(crate) struct Leaf {
    collective: Collective,
    form: Form,
    /// What it means in each [`Scope`] that it is for.
    choices: [Option<Choice>; 2],
    pub(crate) params: Vec<(Param, u64)>,
    line: usize,
    /// The keys that lead to it.
    path: Vec<Arc<str>>,
}

impl Leaf {
    pub(crate) fn choice(&self, scope: Scope) -> Option<Choice> {
        self.choices[scope as usize]
    }
}

impl fmt::Display for Leaf {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "line {}: {}", self.line, self.path.join(" > "))
    }
}

impl Tuning {
    /// What is left of the tree for `collective` on `group`: only conditions that depend on the call.
    pub(crate) fn pruned(&self, collective: Collective, form: Form, group: &Group, reproducible: bool) -> Node {
        self.root.pruned(&Situation { collective, form, group, reproducible })
    }
}

impl Node {
    const EMPTY: Self = Self(Decision::Branches(Vec::new()));

    fn pruned(&self, situation: &Situation) -> Self {
        let branches = match &self.0 {
            Decision::Leaf(leaf) if (leaf.collective, leaf.form) == (situation.collective, situation.form) => {
                return Self(Decision::Leaf(leaf.clone()));
            }
            Decision::Leaf(_) => return Self::EMPTY,
            Decision::Branches(branches) => branches,
        };
        let mut kept = Vec::new();
        for (condition, node) in branches {
            match condition.settled(situation) {
                Some(false) => {}
                Some(true) if kept.is_empty() => return node.pruned(situation),
                Some(true) => {
                    kept.push((Condition::Any, node.pruned(situation)));
                    break;
                }
                None => kept.push((*condition, node.pruned(situation))),
            }
        }
        Self(Decision::Branches(kept))
    }

    /// The leaf that `call` reaches in a pruned tree.
    pub(crate) fn search(&self, call: &Call) -> Option<&Arc<Leaf>> {
        match &self.0 {
            Decision::Leaf(leaf) => Some(leaf),
            Decision::Branches(branches) => branches
                .iter()
                .find(|(condition, _)| *condition == Condition::Any || condition.holds_for(call))?
                .1
                .search(call),
        }
    }
}
