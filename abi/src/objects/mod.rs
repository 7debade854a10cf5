//! What each kind of handle leads to.

mod comm;
mod datatype;
mod errhandler;
mod group;
mod op;
mod request;

pub use comm::Comm;
pub use datatype::Datatype;
pub use errhandler::Errhandler;
pub(crate) use errhandler::Route;
pub use group::Group;
pub use op::{Op, UserFunction};
pub(crate) use request::PendingSend;
pub use request::{Form, Request};
