//! What each kind of handle leads to.

mod comm;
mod datatype;
mod definition;
mod errhandler;
mod extra_state;
mod form;
mod generalized;
mod group;
mod info;
mod keyval;
mod message;
mod op;
mod predefined;
mod request;
mod window;

pub use comm::Comm;
pub use datatype::Datatype;
pub(crate) use definition::{Contents, Definition, Part};
pub use errhandler::Errhandler;
pub(crate) use errhandler::{ErrorTarget, HasErrhandler};
pub(crate) use extra_state::ExtraState;
pub use form::Form;
pub(crate) use form::{NewRequest, Reserved};
pub(crate) use generalized::GeneralizedFunctions;
pub use group::Group;
pub use info::{Info, check_hints};
pub(crate) use keyval::{KeyvalCallbacks, value_type};
pub use message::Message;
pub use op::Op;
pub(crate) use op::UserFunction;
pub use request::Request;
pub use window::Win;
