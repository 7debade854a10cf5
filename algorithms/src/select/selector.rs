//! Choosing the algorithm for a call: the forced one, else the tuning file's, else the built-in one.

use std::fmt;
use std::sync::{Arc, OnceLock};

use super::controls::OnFallback;
use super::{Choice, Configured, Controls, sched_auto};
use crate::registry::algorithm_variable;
use crate::tuning::{BUILTIN, Leaf, Node};
use crate::{Algorithm, Call, Collective, Form, Key, Plan, Restriction, Scope};

/// A forced algorithm that cannot run a call.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{variable}={algorithm} cannot run this call: it needs {restriction}")]
pub struct Fallback {
    /// The variable that forced it.
    pub variable: String,
    /// Its name.
    pub algorithm: &'static str,
    /// What it needs.
    pub restriction: Restriction,
}

/// A plan, and what to report about it.
#[derive(Debug)]
pub struct Planned {
    /// The caller's steps.
    pub plan: Plan,
    /// The algorithm's name for `RANKWISE_STATS`.
    pub algorithm: &'static str,
    /// On rank 0 under `MPIR_CVAR_COLLECTIVE_FALLBACK=print`, the forced algorithm that was passed over.
    pub notice: Option<Fallback>,
}

/// Why an algorithm was chosen. It displays as a phrase.
#[derive(Clone, Debug)]
pub struct Rule(Reason);

#[derive(Clone, Debug)]
enum Reason {
    Variable(Collective, Form, Scope),
    TuningFile(Arc<Leaf>),
    Builtin(Arc<Leaf>),
    SchedAuto,
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Reason::Variable(collective, form, scope) => f.write_str(&algorithm_variable(*collective, *form, *scope)),
            Reason::TuningFile(leaf) => write!(f, "the tuning file, {leaf}"),
            Reason::Builtin(leaf) => write!(f, "the built-in selection, {leaf}"),
            Reason::SchedAuto => f.write_str("sched_auto, which follows MPICH's thresholds"),
        }
    }
}

/// The algorithm for a call. It is the same on all ranks.
#[derive(Clone, Debug)]
pub struct Selection {
    /// The algorithm and its parameters.
    pub chosen: Configured,
    /// Why.
    pub rule: Rule,
    /// The forced algorithm that could not run, if there was one.
    pub passed_over: Option<Fallback>,
}

/// A communicator's way from calls to plans. Every call given to one selector must have the same group.
///
/// It is cheap to make: the first call of each collective prunes the tuning trees to the group.
#[derive(Debug)]
pub struct Selector {
    controls: Arc<Controls>,
    pruned: [OnceLock<Box<Pruned>>; Collective::ALL.len()],
}

#[derive(Debug)]
struct Pruned {
    /// The user's trees for the blocking and the nonblocking form.
    user: Option<[Node; 2]>,
    /// All forms share the built-in tree of the blocking one.
    builtin: Node,
}

impl Selector {
    /// A selector for a new communicator.
    pub fn new(controls: Arc<Controls>) -> Self {
        Self { controls, pruned: Default::default() }
    }

    /// The caller's plan for `call`.
    ///
    /// # Errors
    /// On all ranks alike, if a forced algorithm cannot run the call and `MPIR_CVAR_COLLECTIVE_FALLBACK` is `error`.
    ///
    /// # Panics
    /// If MPI does not define the collective on the group.
    pub fn plan(&self, call: &Call) -> Result<Planned, Fallback> {
        let Selection { chosen, passed_over, .. } = self.select(call)?;
        let prints = self.controls.on_fallback == OnFallback::Print && call.group.rank == 0;
        Ok(Planned {
            plan: chosen.build(call),
            algorithm: chosen.algorithm.name(),
            notice: passed_over.filter(|_| prints),
        })
    }

    /// The algorithm that [`plan`](Self::plan) would use, and why.
    pub fn select(&self, call: &Call) -> Result<Selection, Fallback> {
        let (Key { collective, form, .. }, scope) = (call.key, Scope::of(&call.group));
        let choice = self.controls.forced(collective, form, scope);
        match self.follow(choice, call, None, Reason::Variable(collective, form, scope))? {
            Outcome::Chosen(selection) => Ok(selection),
            Outcome::Open => self.tuned(call),
            Outcome::Unable(algorithm, restriction) => {
                let fallback =
                    Fallback { variable: algorithm.variable(form), algorithm: algorithm.name(), restriction };
                if self.controls.on_fallback == OnFallback::Error {
                    return Err(fallback);
                }
                Ok(Selection { passed_over: Some(fallback), ..self.tuned(call)? })
            }
        }
    }

    /// The tuning file's choice, unless it has none that can run the call; then the built-in one.
    fn tuned(&self, call: &Call) -> Result<Selection, Fallback> {
        let pruned = self.pruned[call.key.collective as usize].get_or_init(|| self.prune(call));
        let user = pruned.user.as_ref().and_then(|trees| trees[call.key.form.selecting() as usize].search(call));
        let user = user.map(|leaf| (leaf, Reason::TuningFile(leaf.clone())));
        let builtin = std::iter::once_with(|| pruned.builtin.search(call)).flatten();
        for (leaf, reason) in user.into_iter().chain(builtin.map(|leaf| (leaf, Reason::Builtin(leaf.clone())))) {
            let choice = leaf.choice(Scope::of(&call.group)).unwrap_or(Choice::Auto);
            if let Outcome::Chosen(selection) = self.follow(choice, call, Some(leaf), reason)? {
                return Ok(selection);
            }
        }
        panic!("the built-in selection has no algorithm for {:?}", call.key)
    }

    fn prune(&self, call: &Call) -> Box<Pruned> {
        let (collective, reproducible) = (call.key.collective, self.controls.reproducible());
        let forms = [Form::Blocking, Form::Nonblocking];
        Box::new(Pruned {
            user: (self.controls.tuning.as_ref())
                .map(|tuning| forms.map(|form| tuning.pruned(collective, form, &call.group, reproducible))),
            builtin: BUILTIN.pruned(collective, Form::Blocking, &call.group, reproducible),
        })
    }

    fn follow(&self, choice: Choice, call: &Call, leaf: Option<&Leaf>, reason: Reason) -> Result<Outcome, Fallback> {
        let (controls, Key { collective, form, .. }) = (&self.controls, call.key);
        let (mut chosen, reason) = match choice {
            Choice::Auto => return Ok(Outcome::Open),
            Choice::Nonblocking => {
                let key = Key { form: Form::Nonblocking, ..call.key };
                return self.select(&Call { key, ..*call }).map(Outcome::Chosen);
            }
            Choice::SchedAuto => {
                let algorithm = sched_auto::choose(call, &controls.params(sched_auto::thresholds(collective), form));
                (controls.configure_named(algorithm, form, true), Reason::SchedAuto)
            }
            Choice::Named { algorithm, sched } => (controls.configure_named(algorithm, form, sched), reason),
        };
        for &(param, value) in leaf.iter().flat_map(|leaf| &leaf.params) {
            chosen.params = chosen.params.with(param, value);
        }
        let algorithm = chosen.algorithm;
        let stand_in = algorithm.row.stand_in.and_then(|name| Algorithm::named(collective, algorithm.scope(), name));
        let chosen = match (chosen.check(call), stand_in) {
            (Ok(()), _) => chosen,
            (Err(restriction), Some(stand_in))
                if form != Form::Blocking && restriction != Restriction::NotReproducible =>
            {
                controls.configure(stand_in, form)
            }
            // The user named no algorithm, so there is nothing to report.
            (Err(_), _) if choice == Choice::SchedAuto => return Ok(Outcome::Open),
            (Err(restriction), _) => return Ok(Outcome::Unable(algorithm, restriction)),
        };
        Ok(Outcome::Chosen(Selection { chosen, rule: Rule(reason), passed_over: None }))
    }
}

/// Where a [`Choice`] leads.
enum Outcome {
    Chosen(Selection),
    Unable(Algorithm, Restriction),
    /// The next authority decides.
    Open,
}
