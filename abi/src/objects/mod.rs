//! What each kind of handle leads to.

mod comm;
mod datatype;
mod definition;
mod errhandler;
mod extra_state;
mod generalized;
mod group;
mod info;
mod message;
mod op;
mod predefined;
mod request;

pub use comm::Comm;
pub use datatype::Datatype;
pub(crate) use definition::{Contents, Definition, Part};
pub use errhandler::Errhandler;
pub(crate) use errhandler::Route;
pub(crate) use extra_state::ExtraState;
pub(crate) use generalized::Generalized;
pub use group::Group;
pub use info::{Info, check_hints};
pub use message::Message;
pub use op::Op;
pub(crate) use op::UserFunction;
pub(crate) use request::{Exchange, Extra, NewRequest, Reserved, State};
pub use request::{Form, Request};
