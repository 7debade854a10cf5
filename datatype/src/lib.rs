//! Rankwise's layouts, packing and reduction kernels.
//!
//! Everything below the API sees a buffer as a stream of packed bytes. A [`Layout`] says where each of those bytes
//! lies in memory, and a [`Kernel`] reduces them.

mod external32;
mod kernel;
mod layout;
mod primitive;

pub use kernel::{Kernel, Op, instruction_set};
pub use layout::{Blocks, Dimension, Layout, LayoutError, Order};
pub use primitive::Primitive;
