//! The plan cache: a communicator's plans, chosen and built by the generic layer, and kept for the next call of the same shape.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use rankwise_algorithms::{Call, Controls, Key, Level, Plan, Planned, Selector};
use rankwise_cvars::{Env, Reader};

use super::Origin;
use crate::error::Error;

/// The cache starts afresh once it holds this many steps and counts. Each plan weighs a few more than it has.
const CAPACITY: usize = 1 << 16;
const PLAN_WEIGHT: usize = 64;

struct Cached {
    plan: Arc<Plan>,
    algorithm: &'static str,
    send_counts: Box<[u64]>,
    recv_counts: Box<[u64]>,
}

pub(crate) struct PlanCache {
    controls: Arc<Controls>,
    selector: Selector,
    plans: HashMap<Key, Cached, rustc_hash::FxBuildHasher>,
    weight: usize,
}

impl PlanCache {
    pub(crate) fn new(controls: Arc<Controls>) -> Self {
        Self { selector: Selector::new(controls.clone()), controls, plans: HashMap::default(), weight: 0 }
    }

    pub(crate) fn controls(&self) -> &Arc<Controls> {
        &self.controls
    }

    /// The caller's plan, and its algorithm's name.
    #[inline]
    pub(crate) fn plan(&mut self, call: &Call, origin: Origin) -> Result<(Arc<Plan>, &'static str), Error> {
        let same_counts = |cached: &&Cached| {
            !call.key.collective.has_counts()
                || *cached.send_counts == *call.send_counts && *cached.recv_counts == *call.recv_counts
        };
        match self.plans.get(&call.key).filter(same_counts) {
            Some(cached) if origin == Origin::Program => Ok((cached.plan.clone(), cached.algorithm)),
            _ => self.build(call, origin),
        }
    }

    #[cold]
    fn build(&mut self, call: &Call, origin: Origin) -> Result<(Arc<Plan>, &'static str), Error> {
        static DEFAULTS: LazyLock<Arc<Controls>> = LazyLock::new(|| {
            let controls = Controls::read(&mut Reader::new(&Env::default()), |_| Ok(std::io::empty()));
            Arc::new(controls.expect("the defaults are valid"))
        });
        let by_default = || Selector::new(DEFAULTS.clone()).plan(call);
        let planned = match origin {
            // The counts are the override's own, and a forced algorithm may suit the program's call though not them.
            Origin::Program if call.group.level == Level::Leaders && call.key.collective.has_counts() => {
                self.selector.plan(call).or_else(|_| by_default())
            }
            Origin::Program => self.selector.plan(call),
            Origin::Library => by_default(),
        };
        let Planned { plan, algorithm, notice } = planned.map_err(|fallback| {
            Error::Selection(format!("{fallback}; unset it, or set MPIR_CVAR_COLLECTIVE_FALLBACK=silent"))
        })?;
        if let Some(notice) = notice {
            eprintln!("rankwise: {notice}; using {algorithm}");
        }
        tracing::debug!(key = ?call.key, algorithm, steps = plan.steps().len(), "planned");
        let plan = Arc::new(plan);
        if origin == Origin::Program {
            let weight = PLAN_WEIGHT + plan.steps().len() + call.send_counts.len() + call.recv_counts.len();
            if self.weight + weight > CAPACITY {
                self.plans.clear();
                self.weight = 0;
            }
            self.weight += weight;
            let (send_counts, recv_counts) = (call.send_counts.into(), call.recv_counts.into());
            self.plans.insert(call.key, Cached { plan: plan.clone(), algorithm, send_counts, recv_counts });
        }
        Ok((plan, algorithm))
    }
}
