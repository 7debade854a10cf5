//! The ways to run a collective that are tried.

use std::fmt;

use rankwise_algorithms::{Algorithm, Collective, Form, Param, Scope};
use serde_json::{Map, Value, json};

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Candidate {
    /// The device's override.
    Device,
    /// What the built-in selection gives the generic layer.
    Builtin,
    /// An algorithm, with keys such as `k=4` for its parameters.
    Generic(Algorithm, Vec<String>),
}

/// The values that are tried. A parameter with none keeps its default.
fn values(param: Param, ranks: usize, bytes: usize) -> Vec<usize> {
    match param {
        Param::Radix | Param::TreeRadix => {
            [2, 4, 8].into_iter().filter(|&radix| radix == 2 || radix / 2 < ranks).collect()
        }
        Param::ChunkSize => {
            [0, 16 << 10, 64 << 10, 256 << 10].into_iter().filter(|&chunk| chunk < bytes.max(1)).collect()
        }
        _ => Vec::new(),
    }
}

impl Candidate {
    /// Each algorithm comes once before any comes again with other parameters, in case time runs out.
    pub(super) fn all(collective: Collective, ranks: usize, bytes: usize) -> Vec<Self> {
        let mut variants = Vec::new();
        for algorithm in Algorithm::of(collective, Scope::Intra) {
            let mut settings = vec![Vec::new()];
            for (param, _) in algorithm.parameters(Form::Blocking) {
                let keys: Vec<_> = values(param, ranks, bytes)
                    .iter()
                    .filter_map(|value| Some(format!("{}={value}", param.tuning_key()?)))
                    .collect();
                if !keys.is_empty() {
                    settings = settings
                        .iter()
                        .flat_map(|rest| keys.iter().map(move |key| [&rest[..], std::slice::from_ref(key)].concat()))
                        .collect();
                }
            }
            variants.extend(
                settings.into_iter().enumerate().map(|(variant, keys)| (variant, Self::Generic(algorithm, keys))),
            );
        }
        variants.sort_by_key(|&(variant, _)| variant);
        [Self::Device, Self::Builtin].into_iter().chain(variants.into_iter().map(|(_, candidate)| candidate)).collect()
    }

    /// Its leaf in a tuning file. An empty one leaves the call to the built-in selection.
    pub(super) fn leaf(&self, form: Form) -> Value {
        let Self::Generic(algorithm, keys) = self else { return json!({}) };
        let mut name = form.name_of(algorithm.collective());
        name[..1].make_ascii_uppercase();
        let parameters: Map<_, _> = keys.iter().map(|key| (key.clone(), json!({}))).collect();
        json!({format!("algorithm=MPIR_{name}_intra_{}", algorithm.name()): parameters})
    }
}

impl fmt::Display for Candidate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Device => f.write_str("the device"),
            Self::Builtin => f.write_str("the generic layer"),
            Self::Generic(algorithm, keys) => {
                f.write_str(algorithm.name())?;
                keys.iter().try_for_each(|key| write!(f, " {key}"))
            }
        }
    }
}
