//! The state that MPICH's extensions pass to an operation's or an error handler's function.

use crate::pointer::{Address, Callback};

/// The program's pointer, which is given to the program's destructor when this is dropped.
pub struct ExtraState {
    pub(crate) pointer: usize,
    destructor: Option<unsafe extern "C" fn(state: usize)>,
}

impl ExtraState {
    /// # Safety
    /// `destructor` is an `MPIX_Destructor_function` argument.
    pub(crate) unsafe fn new(state: Address, destructor: Callback) -> Self {
        // SAFETY: the field has the type of an `MPIX_Destructor_function`.
        Self { pointer: state.opaque(), destructor: unsafe { destructor.optional() } }
    }
}

impl Drop for ExtraState {
    fn drop(&mut self) {
        if let Some(destructor) = self.destructor {
            // SAFETY: the program gave this function for this state, and no callback is left that could use the state.
            unsafe { destructor(self.pointer) };
        }
    }
}
