//! Settings for tests.

use rankwise_algorithms::Controls;
use rankwise_cvars::{Env, Error, Reader};

/// The controls under `pairs`. A tuning file, if they name one, holds `file`.
pub(crate) fn try_controls(pairs: &[(impl AsRef<str>, impl AsRef<str>)], file: &[u8]) -> Result<Controls, Error> {
    let env = Env::from_pairs(pairs.iter().map(|(name, value)| (name.as_ref(), value.as_ref())));
    Controls::read(&mut Reader::new(&env), |_| Ok(file))
}
