//! The info hints of a window.

use crate::error::{Class, Error, Result};
use crate::info::Info;

const NONCONTIGUOUS: &str = "alloc_shared_noncontig";
const SINGLE_ELEMENTS: &str = "acc_single_intrinsic";
const ALIGNMENT: &str = "mpi_minimum_memory_alignment";

type IsValid = fn(&str) -> bool;

const IS_FLAG: IsValid = |value| matches!(value, "true" | "false");

/// The hints that a window keeps, with their defaults. Accumulates are always ordered and atomic, whatever these allow.
const KNOWN: [(&str, &str, IsValid); 9] = [
    ("no_locks", "false", IS_FLAG),
    ("accumulate_ordering", "rar,raw,war,waw", |value| {
        value == "none" || value.split(',').all(|order| ["rar", "raw", "war", "waw"].contains(&order.trim()))
    }),
    ("accumulate_ops", "same_op_no_op", |value| matches!(value, "same_op" | "same_op_no_op")),
    ("mpi_accumulate_granularity", "0", |value| value.parse::<usize>().is_ok()),
    ("same_size", "false", IS_FLAG),
    ("same_disp_unit", "false", IS_FLAG),
    (NONCONTIGUOUS, "false", IS_FLAG),
    (SINGLE_ELEMENTS, "false", IS_FLAG),
    (ALIGNMENT, "1", |value| value.parse().is_ok_and(usize::is_power_of_two)),
];

/// The hints that the program has given a window. Only those that it is made with change what the library does.
#[derive(Default)]
pub struct WindowHints(Info);

impl WindowHints {
    /// The hints in `info`. As for `MPI_Alloc_mem`, an alignment that cannot be had is an error.
    pub fn new(info: Option<&Info>) -> Result<Self> {
        let hints = Self::default();
        info.inspect(|info| hints.update(info));
        if info.is_some_and(|info| info.get(ALIGNMENT).is_some()) && hints.0.get(ALIGNMENT).is_none() {
            return Err(Error::new(Class::Arg, format_args!("{ALIGNMENT} is not a power of two")));
        }
        Ok(hints)
    }

    /// `MPI_Win_set_info`. Unknown keys and values are ignored.
    pub fn update(&self, info: &Info) {
        for (key, _, is_valid) in KNOWN {
            let value = info.get(key).map(|value| String::from_utf8_lossy(&value).trim().to_owned());
            value.into_iter().filter(|value| is_valid(value)).for_each(|value| self.0.set(key, value));
        }
    }

    /// `MPI_Win_get_info`: every hint, with its default if the program has not set it.
    pub fn to_info(&self) -> Info {
        let all = Info::default();
        for (key, default, _) in KNOWN {
            all.set(key, self.0.get(key).unwrap_or(default.into()));
        }
        all.set("mpi_memory_alloc_kinds", "mpi,system");
        all
    }

    fn is_set(&self, key: &str) -> bool {
        self.0.get(key).is_some_and(|value| value == b"true")
    }

    pub(super) fn allows_gaps(&self) -> bool {
        self.is_set(NONCONTIGUOUS)
    }

    /// Whether the program promises that each accumulate is on one element.
    pub(super) fn has_single_elements(&self) -> bool {
        self.is_set(SINGLE_ELEMENTS)
    }

    pub(super) fn alignment(&self) -> usize {
        self.0.get(ALIGNMENT).and_then(|value| String::from_utf8_lossy(&value).parse().ok()).unwrap_or(1)
    }
}
