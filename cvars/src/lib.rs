//! Declaring, parsing and listing Rankwise's settings.
//!
//! A crate declares each [`Setting`] beside the code that it steers and reads it through a [`Reader`], which records
//! what it reads. `rankwise info`, the manual's table, the check that ranks agree and the warning about misspelt
//! names all come from that record, so no second list is kept by hand.
//!
//! ```
//! use rankwise_cvars::{Env, Reader, Setting, Size};
//!
//! const WINDOW: Setting<Size> = Setting::size("RANKWISE_WINDOW", 4096, "Bytes in flight.").must_agree();
//!
//! let env = Env::from_pairs([("RANKWISE_WINDOW", " 64k ")]);
//! let mut reader = Reader::new(&env);
//! assert_eq!(reader.read(&WINDOW)?, 65536);
//! assert_eq!(reader.agreed().collect::<Vec<_>>(), [("RANKWISE_WINDOW", "64k")]);
//! # Ok::<(), rankwise_cvars::Error>(())
//! ```

#![forbid(unsafe_code)]

mod env;
mod kind;
mod reader;
mod setting;
mod text;

pub use env::Env;
pub use kind::{Choice, FilePath, Flag, Integer, Kind, Size, Text};
pub use reader::{Entry, Error, Reader, UnknownName, nearest};
pub use setting::Setting;
pub use text::decode_text;
