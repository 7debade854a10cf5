//! Windows.

use std::ffi::c_int;
use std::ops::Deref;
use std::sync::Mutex;

use rankwise_core::{self as core, Attributes, ErrhandlerSlot, Flavor, ObjectKind, Placement, ValueType};

use crate::Abi;
use crate::error::Result;
use crate::handle::object;

/// What an `MPI_Win` leads to: the core's window, and what a program attaches to it.
pub struct Win {
    core: core::Window,
    pub(crate) errhandler: ErrhandlerSlot,
    pub(crate) name: Mutex<Vec<u8>>,
    pub(crate) attributes: Attributes,
    /// The predefined attributes. C gets the addresses of all but the base.
    base: usize,
    size: isize,
    integers: [(c_int, c_int); 3],
}

object!(Win);

impl Deref for Win {
    type Target = core::Window;

    #[inline]
    fn deref(&self) -> &core::Window {
        &self.core
    }
}

impl Win {
    pub(crate) fn new<A: Abi>(core: core::Window) -> Result<Self> {
        let Placement { base, size, unit } = core.placement(Some(core.rank()))?;
        let flavor = match core.flavor() {
            Flavor::Create => A::WIN_FLAVOR_CREATE,
            Flavor::Allocate => A::WIN_FLAVOR_ALLOCATE,
            Flavor::Shared => A::WIN_FLAVOR_SHARED,
            Flavor::Dynamic => A::WIN_FLAVOR_DYNAMIC,
        };
        let unit = unit.try_into().unwrap_or(A::UNDEFINED);
        Ok(Self {
            core,
            errhandler: ErrhandlerSlot::new(None),
            name: Mutex::default(),
            attributes: Attributes::new(ObjectKind::Window),
            base: base.expose_provenance(),
            size: size.cast_signed(),
            integers: [(A::WIN_DISP_UNIT, unit), (A::WIN_CREATE_FLAVOR, flavor), (A::WIN_MODEL, A::WIN_UNIFIED)],
        })
    }

    /// The value of a predefined attribute, as the `wanted` type.
    pub(crate) fn predefined_attribute<A: Abi>(&self, key: c_int, wanted: ValueType) -> Option<usize> {
        let (address, value) = match key {
            _ if key == A::WIN_BASE => return Some(self.base),
            _ if key == A::WIN_SIZE => ((&raw const self.size).expose_provenance(), self.size),
            _ => {
                let (_, integer) = self.integers.iter().find(|(known, _)| *known == key)?;
                (std::ptr::from_ref(integer).expose_provenance(), *integer as isize)
            }
        };
        Some(if wanted == ValueType::Pointer { address } else { value.cast_unsigned() })
    }
}
