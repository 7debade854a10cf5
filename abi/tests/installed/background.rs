//! `MPIR_CVAR_ASYNC_PROGRESS` in C programs.

use crate::support::{OVER_TCP, Program, assert_passes};

#[test]
fn operations_advance_between_calls() {
    for name in ["background", "operations"] {
        let program = Program::build(name);
        for settings in [&[], OVER_TCP] {
            assert_passes(program.job(3, settings).env("MPIR_CVAR_ASYNC_PROGRESS", "1"), 3);
        }
    }
}
