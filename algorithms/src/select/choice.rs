//! What an `*_ALGORITHM` variable or a tuning file's leaf can say.

use rankwise_cvars::Kind;

use crate::{Algorithm, Collective, Form, Scope};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Choice {
    /// Ask the tuning files.
    Auto,
    /// Choose as the nonblocking form would.
    Nonblocking,
    /// Follow MPICH's fixed rules and thresholds.
    SchedAuto,
    /// Run this algorithm. `sched` tells that it was named with `sched_`, and that this makes a difference.
    Named { algorithm: Algorithm, sched: bool },
}

impl Choice {
    pub(crate) fn algorithm(self) -> Option<Algorithm> {
        match self {
            Self::Named { algorithm, .. } => Some(algorithm),
            Self::Auto | Self::Nonblocking | Self::SchedAuto => None,
        }
    }
}

/// The choices for one collective, as a kind of setting.
pub(crate) struct ChoiceKind {
    pub(crate) collective: Collective,
    pub(crate) form: Form,
    pub(crate) scope: Scope,
}

impl ChoiceKind {
    /// MPICH has names for neighbourhood collectives between groups, though MPI gives them no meaning.
    fn scope(&self) -> Scope {
        if self.collective.is_neighborhood() { Scope::Intra } else { self.scope }
    }

    fn indirect(&self) -> Choice {
        if self.form == Form::Blocking { Choice::Nonblocking } else { Choice::SchedAuto }
    }
}

impl Kind for ChoiceKind {
    type Value = Choice;

    const CHECKED_WHEN_OVERRIDDEN: bool = false;

    fn default_value(&self) -> Choice {
        Choice::Auto
    }

    fn parse(&self, text: &str) -> Option<Choice> {
        let text = text.to_ascii_lowercase();
        [Choice::Auto, self.indirect()].into_iter().find(|choice| self.show(choice) == text).or_else(|| {
            let algorithm = Algorithm::named(self.collective, self.scope(), &text)?;
            let sched = text.starts_with("sched_") && algorithm.row.knobs.iter().any(|knob| knob.tsp_only);
            Some(Choice::Named { algorithm, sched })
        })
    }

    fn show(&self, choice: &Choice) -> String {
        match choice {
            Choice::Auto => "auto".into(),
            Choice::Nonblocking => "nb".into(),
            Choice::SchedAuto => "sched_auto".into(),
            Choice::Named { algorithm, sched: true } => format!("sched_{}", algorithm.name()),
            Choice::Named { algorithm, sched: false } => algorithm.name().into(),
        }
    }

    fn valid(&self) -> String {
        let names: Vec<_> = Algorithm::of(self.collective, self.scope()).map(Algorithm::name).collect();
        format!("one of auto, {}, {}", self.show(&self.indirect()), names.join(", "))
    }
}
