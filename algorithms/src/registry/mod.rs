//! The registry: each algorithm's names, restrictions and parameters.
//!
//! The tables themselves sit beside the algorithms, in `collectives/`. The settings, tuning files, `rankwise explain`,
//! the manual and the tests all read them through [`Algorithm`].

mod params;
mod restriction;
mod row;

pub use params::Param;
pub(crate) use params::{Knob, ParamKind, Params, TreeType};
pub use restriction::Restriction;
pub(crate) use row::Row;

use crate::{Call, Collective, Form, Group, collectives};

/// Whether a collective runs within one group or between two.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Scope {
    /// On an intracommunicator.
    Intra,
    /// On an intercommunicator.
    Inter,
}

impl Scope {
    /// Both scopes.
    pub const ALL: [Self; 2] = [Self::Intra, Self::Inter];

    /// The scope of calls on `group`.
    pub fn of(group: &Group) -> Self {
        if group.remote_size.is_some() { Self::Inter } else { Self::Intra }
    }

    /// `intra` or `inter`.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Intra => "intra",
            Self::Inter => "inter",
        }
    }
}

/// The variable that forces the algorithm of `collective`.
pub(crate) fn algorithm_variable(collective: Collective, form: Form, scope: Scope) -> String {
    format!("MPIR_CVAR_{}_{}_ALGORITHM", form.selecting().name_of(collective), scope.name()).to_ascii_uppercase()
}

/// One algorithm of one collective. It serves all three forms.
///
/// To force each in turn, set [`variable`](Self::variable) to its [`name`](Self::name), and
/// `MPIR_CVAR_DEVICE_COLLECTIVES` to `none`:
///
/// ```
/// use rankwise_algorithms::{Algorithm, Form};
///
/// let tree = Algorithm::all().find(|algorithm| algorithm.name() == "pipelined_tree").unwrap();
/// assert_eq!(tree.variable(Form::Blocking), "MPIR_CVAR_BCAST_INTRA_ALGORITHM");
/// assert!(tree.parameters(Form::Blocking).any(|(_, variable)| variable == "MPIR_CVAR_BCAST_TREE_KVAL"));
/// assert_eq!(tree.restrictions(Form::Blocking).count(), 0);
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Algorithm {
    collective: Collective,
    pub(crate) row: &'static Row,
}

impl PartialEq for Algorithm {
    fn eq(&self, other: &Self) -> bool {
        (self.collective, self.scope(), self.name()) == (other.collective, other.scope(), other.name())
    }
}

impl Eq for Algorithm {}

impl Algorithm {
    /// Every algorithm of every collective.
    pub fn all() -> impl Iterator<Item = Self> {
        Collective::ALL
            .into_iter()
            .flat_map(|collective| Scope::ALL.into_iter().flat_map(move |scope| Self::of(collective, scope)))
    }

    /// The algorithms of `collective` in `scope`.
    pub fn of(collective: Collective, scope: Scope) -> impl Iterator<Item = Self> {
        collectives::table(collective)
            .iter()
            .filter(move |row| row.scope == scope)
            .map(move |row| Self { collective, row })
    }

    /// The algorithm that `value` names, in any letter case, bare or after `sched_`, `tsp_` or `gentran_`.
    pub fn named(collective: Collective, scope: Scope, value: &str) -> Option<Self> {
        let value = value.to_ascii_lowercase();
        let name =
            ["sched_", "tsp_", "gentran_"].iter().find_map(|prefix| value.strip_prefix(prefix)).unwrap_or(&value);
        Self::of(collective, scope).find(|algorithm| algorithm.name() == name || algorithm.aliases().contains(&name))
    }

    /// The collective that it runs.
    pub fn collective(self) -> Collective {
        self.collective
    }

    /// Whether it runs within a group or between two.
    pub fn scope(self) -> Scope {
        self.row.scope
    }

    /// The value that forces it, and its name in statistics.
    pub fn name(self) -> &'static str {
        self.row.name
    }

    /// Other values that force it.
    pub fn aliases(self) -> &'static [&'static str] {
        self.row.aliases
    }

    /// How it works, in a line.
    pub fn summary(self) -> &'static str {
        self.row.summary
    }

    /// Its time on p ranks and n bytes, where a message costs α, a byte sent β and a byte reduced γ.
    pub fn cost(self) -> &'static str {
        self.row.cost
    }

    /// Whether MPICH 5.0 lacks it.
    pub fn is_beyond_mpich(self) -> bool {
        self.row.beyond_mpich
    }

    /// Whether it may run, at radix 2, under `RANKWISE_REPRODUCIBLE`.
    pub fn is_reproducible(self) -> bool {
        self.row.reproducible || !self.collective.is_reduction()
    }

    /// The variable that forces it in `form`.
    pub fn variable(self, form: Form) -> String {
        algorithm_variable(self.collective, form, self.scope())
    }

    /// Its parameters in `form`, each with the variable that sets it.
    pub fn parameters(self, form: Form) -> impl Iterator<Item = (Param, String)> {
        self.row
            .knobs
            .iter()
            .filter_map(move |knob| Some((knob.param, format!("MPIR_CVAR_{}", knob.source(form).stem?))))
    }

    /// What it needs of a call in `form`.
    pub fn restrictions(self, form: Form) -> impl Iterator<Item = Restriction> {
        self.row.needs.iter().chain(self.row.blocking_needs.iter().filter(move |_| form == Form::Blocking)).copied()
    }

    /// The first reason why it cannot run `call` with `params`.
    pub(crate) fn obstacle(self, call: &Call, params: &Params, reproducible: bool) -> Option<Restriction> {
        let binary = params.get(Param::Radix) == 2 && params.get(Param::TreeRadix) == 2;
        let strays = reproducible && self.collective.is_reduction() && !(self.row.reproducible && binary);
        (self.restrictions(call.key.form).find(|restriction| !restriction.is_met_by(call)))
            .or((params.tree_type() == TreeType::TopologyAware).then_some(Restriction::SwitchMap))
            .or(strays.then_some(Restriction::NotReproducible))
    }
}
