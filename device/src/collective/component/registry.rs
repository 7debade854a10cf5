//! The list of components, at the end of this file, and the static dispatch that is generated from it.

use rankwise_algorithms::Collective;

use super::{Attempt, Call, CallState, Component, Progress, SetUpStep, Votes};
use crate::collective::{Layers, Operation, Team};
use crate::peer::PeerId;
use crate::settings::{Settings, Sizes};

/// A set of components, with a bit for each [`Id`].
#[derive(Clone, Copy, Default)]
pub(super) struct ComponentSet(u8);

const _: () = assert!(Id::ALL.len() <= u8::BITS as usize);

impl ComponentSet {
    #[inline(always)]
    pub(super) fn is_empty(self) -> bool {
        self.0 == 0
    }

    #[inline(always)]
    fn contains(self, id: Id) -> bool {
        self.0 & 1 << id as u8 != 0
    }
}

/// Each method that this generates forwards to the [`Component`] method of the same name.
macro_rules! registry {
    ($($field:ident: $variant:ident($component:ty),)*) => {
        #[derive(Clone, Copy)]
        pub(super) enum Id {
            $($variant,)*
        }

        impl Id {
            pub(super) const ALL: &[Self] = &[$(Self::$variant,)*];
        }

        /// The components that apply to one communicator.
        #[derive(Default)]
        pub(in crate::collective) struct Components {
            $(pub(in crate::collective) $field: Option<$component>,)*
        }

        /// Each component's state for the whole process.
        pub(super) struct SharedStates {
            $($field: <$component as Component>::Shared,)*
        }

        /// A task of any component. It is an enum so that queueing one allocates nothing.
        #[allow(clippy::large_enum_variant)]
        pub(in crate::collective) enum Task {
            $($variant(<$component as Component>::Task),)*
        }

        impl SharedStates {
            pub(super) fn init(settings: &Settings, layers: &Layers) -> Self {
                Self { $($field: <$component>::init(settings, layers),)* }
            }
        }

        impl Task {
            pub(super) fn needs_polling(&self) -> bool {
                match self {
                    $(Self::$variant(_) => <$component>::NEEDS_POLLING,)*
                }
            }
        }

        impl Components {
            pub(super) fn new(team: &Team, shared: &SharedStates, layers: &mut Layers) -> Self {
                Self { $($field: <$component>::new(team, &shared.$field, layers),)* }
            }

            pub(super) fn supporting(&self, collective: Collective) -> ComponentSet {
                let mut set = ComponentSet::default();
                $(if self.$field.as_ref().is_some_and(|component| component.supports(collective)) {
                    set.0 |= 1 << Id::$variant as u8;
                })*
                set
            }

            pub(super) fn declined_sizes(&self, collective: Collective, layers: &Layers) -> Sizes {
                $(if let Some(component) = self.$field.as_ref().filter(|component| component.supports(collective)) {
                    return component.declined_sizes(collective, layers);
                })*
                Sizes::NONE
            }

            pub(super) fn set_up(
                &mut self,
                id: Id,
                votes: Option<Votes>,
                team: &Team,
                shared: &mut SharedStates,
                layers: &mut Layers,
            ) -> SetUpStep {
                match id {
                    $(Id::$variant => match &mut self.$field {
                        Some(component) => component.set_up(votes, team, &mut shared.$field, layers),
                        None => SetUpStep::Done,
                    },)*
                }
            }

            /// Sets up all components without a vote, if all allow that. Returns whether it did.
            pub(super) fn set_up_world(&mut self, team: &Team, shared: &mut SharedStates, layers: &mut Layers) -> bool {
                $(if self.$field.is_some() && !<$component>::SETS_UP_WORLD {
                    return false;
                })*
                $(if let Some(component) = &mut self.$field {
                    component.set_up_world(team, &mut shared.$field, layers);
                })*
                true
            }

            /// Tries the first of the `candidates`.
            #[inline(always)]
            pub(super) fn try_fast_path(
                &mut self,
                candidates: ComponentSet,
                operation: &Operation,
                state: &mut CallState,
                layers: &mut Layers,
            ) -> Attempt {
                $(if candidates.contains(Id::$variant) {
                    let Some(component) = &mut self.$field else { return Attempt::NotStarted };
                    return component.try_fast_path(operation, state, layers);
                })*
                Attempt::NotStarted
            }

            /// Offers the call to the `candidates` in turn, until one accepts it.
            #[inline]
            pub(super) fn start(
                &mut self,
                candidates: ComponentSet,
                call: &mut Call,
                layers: &mut Layers,
            ) -> Option<&'static str> {
                $(if candidates.contains(Id::$variant) && let Some(name) = <$component>::start(self, call, layers) {
                    return Some(name);
                })*
                None
            }

            #[inline(always)]
            pub(super) fn progress(
                &mut self,
                task: &mut Task,
                state: &mut CallState,
                shared: &mut SharedStates,
                layers: &mut Layers,
            ) -> Progress {
                match task {
                    $(Task::$variant(task) => {
                        let component = self.$field.as_mut().expect("a task is queued only where its component applies");
                        component.progress(task, state, &mut shared.$field, layers)
                    })*
                }
            }

            pub(super) fn awaited(&self, task: &Task) -> Vec<PeerId> {
                match task {
                    $(Task::$variant(task) => {
                        self.$field.as_ref().map(|component| component.awaited(task)).unwrap_or_default()
                    })*
                }
            }

            pub(super) fn abandon(&mut self) {
                $(if let Some(component) = &mut self.$field {
                    component.abandon();
                })*
            }

            pub(super) fn release(&mut self, shared: &mut SharedStates, layers: &mut Layers) {
                $(if let Some(component) = self.$field.take() {
                    component.release(&mut shared.$field, layers);
                })*
            }
        }
    };
}

// In order of preference. A row gives the component's field in `Components`, its variant of `Task`, and its type.
registry! {
    shm: Shm(crate::collective::shm::ShmComponent),
    offload: Offload(crate::collective::offload::OffloadComponent),
    rdma: Rdma(crate::collective::rdma::RdmaComponent),
    hier: Hier(crate::collective::hier::HierComponent),
}
