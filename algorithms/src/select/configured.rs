//! An algorithm with values for its parameters.

use std::fmt;

use rankwise_cvars::Kind;

use crate::registry::{ParamKind, Params};
use crate::{Algorithm, Builder, Call, Key, Plan, Restriction, Scope};

/// An algorithm ready to build plans. It displays as its name and parameters, spelt as in a tuning file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Configured {
    pub(super) algorithm: Algorithm,
    pub(super) params: Params,
    pub(super) reproducible: bool,
}

impl Configured {
    /// The algorithm.
    pub fn algorithm(&self) -> Algorithm {
        self.algorithm
    }

    /// The caller's plan for `call`, or the first restriction that the call does not meet.
    ///
    /// # Panics
    /// If the call is of another collective or scope than the algorithm.
    pub fn plan(&self, call: &Call) -> Result<Plan, Restriction> {
        self.check(call).map(|()| self.build(call))
    }

    /// The first restriction that `call` does not meet, if any. All ranks get the same answer.
    pub fn check(&self, call: &Call) -> Result<(), Restriction> {
        self.algorithm.obstacle(call, &self.params, self.reproducible).map_or(Ok(()), Err)
    }

    pub(super) fn build(&self, call: &Call) -> Plan {
        assert_eq!(
            (call.key.collective, Scope::of(&call.group)),
            (self.algorithm.collective(), self.algorithm.scope())
        );
        // Reproducible bits need the operands in rank order, which is how those that do not commute are treated.
        let key = Key { commutative: call.key.commutative && !self.reproducible, ..call.key };
        let mut builder = Builder::default();
        (self.algorithm.row.build)(&Call { key, ..*call }, &self.params, &mut builder);
        builder.finish()
    }
}

impl fmt::Display for Configured {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.algorithm.name())?;
        for param in self.algorithm.row.knobs.iter().map(|knob| knob.param) {
            if let Some(key) = param.tuning_key() {
                write!(f, " {key}={}", ParamKind { param, default: 0 }.show(&self.params.get(param)))?;
            }
        }
        Ok(())
    }
}
