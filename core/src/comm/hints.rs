//! The info hints of a communicator.

use crate::info::Info;

/// The hints that a communicator keeps. Each is `true` or `false`, and none changes what the library does.
const ASSERTIONS: [&str; 4] =
    ["mpi_assert_no_any_tag", "mpi_assert_no_any_source", "mpi_assert_exact_length", "mpi_assert_allow_overtaking"];

/// The hints that the program has given a communicator. A duplicate does not inherit them.
#[derive(Default)]
pub struct CommHints(Info);

impl CommHints {
    /// `MPI_Comm_set_info`. Unknown keys and values are ignored.
    pub fn update(&self, info: &Info) {
        for key in ASSERTIONS {
            if let Some(value) = info.get(key).filter(|value| matches!(&value[..], b"true" | b"false")) {
                self.0.set(key, value);
            }
        }
    }

    /// `MPI_Comm_get_info`: every hint, with its default if the program has not set it.
    pub fn to_info(&self) -> Info {
        let all = Info::default();
        for key in ASSERTIONS {
            all.set(key, self.0.get(key).unwrap_or("false".into()));
        }
        all.set("mpi_memory_alloc_kinds", "mpi,system");
        all
    }
}
