//! The tool interface. It works before `MPI_Init` and after `MPI_Finalize`. Nothing in it is bound to an object.

mod categories;
mod control;
mod events;
mod performance;

use std::cell::Cell;
use std::ffi::c_int;
use std::sync::{Arc, Mutex};

use rankwise_core::{Config, Variable};
use rankwise_cvars::{Entry, Env};

pub use self::categories::*;
pub use self::control::*;
pub use self::events::*;
pub use self::performance::*;
use crate::error::{Result, error};
use crate::pointer::ArrayOut;
use crate::{Abi, lifecycle, lock};

#[derive(Default)]
struct Tools {
    /// How many times the interface has yet to be finalized.
    users: usize,
    /// Whether `MPI_THREAD_MULTIPLE` has been granted since it was last out of use.
    has_threads: bool,
    /// As the environment had them when the interface was last initialized.
    settings: Arc<[Entry]>,
    /// They only ever grow in number, so an index stays valid.
    variables: Vec<Variable>,
    sessions: Sessions,
    registrations: Registrations,
    /// Sessions, handles and registrations are numbered in one sequence.
    made: usize,
}

static TOOLS: Mutex<Option<Tools>> = Mutex::new(None);

impl Tools {
    /// Neither ABI has a constant with such a value.
    fn new_handle(&mut self) -> usize {
        self.made += 1;
        self.made + 1
    }
}

fn with<R>(call: impl FnOnce(&mut Tools) -> Result<R>) -> Result<R> {
    let mut tools = lock(&TOOLS);
    call(
        tools
            .as_mut()
            .filter(|it| it.users > 0)
            .ok_or_else(|| error!(ToolNotInitialized, "call MPI_T_init_thread first"))?,
    )
}

/// Whether a tool's thread may read variables while the program is in MPI.
pub(crate) fn has_threads() -> bool {
    lock(&TOOLS).as_ref().is_some_and(|tools| tools.has_threads)
}

/// An output that the program may leave out.
type Out<'call> = Option<&'call Cell<c_int>>;

fn store<const N: usize>(outputs: [(Out, c_int); N]) {
    for (out, value) in outputs {
        out.inspect(|out| out.set(value));
    }
}

/// Gives the program as much of `text` as it has `room` for, or else its length.
fn describe(out: ArrayOut<u8>, room: Out, text: &str) -> Result {
    let Some(room) = room else { return Ok(()) };
    let has_room = out.address() != 0 && room.get() > 0;
    room.set(if has_room { out.write_text(room.get(), text.as_bytes())? } else { text.len() as c_int } + 1);
    Ok(())
}

fn at<T>(all: &[T], index: c_int) -> Result<&T> {
    all.get(index as usize).ok_or_else(|| error!(ToolIndex, "nothing has index {index}"))
}

fn find<T>(all: &[T], is_wanted: impl Fn(&T) -> bool, index: &Cell<c_int>) -> Result {
    index.set(all.iter().position(is_wanted).ok_or_else(|| error!(ToolName, "nothing has that name"))? as c_int);
    Ok(())
}

pub fn t_init_thread<A: Abi>(required: c_int, provided: &Cell<c_int>) -> Result {
    let mut tools = lock(&TOOLS);
    let tools = tools.get_or_insert_default();
    if tools.users == 0 {
        let config = Config::read(&Env::from_process()).map_err(|error| error!(ToolCannotInit, "{error}"))?;
        tools.settings = config.entries.into();
        tools.discover_variables();
    }
    tools.users += 1;
    // Variables are read from the device, which takes several threads only if it was opened for them.
    provided.set(required.min(lifecycle::thread_level_of_sessions::<A>()));
    tools.has_threads |= provided.get() >= A::THREAD_MULTIPLE;
    Ok(())
}

pub fn t_finalize<A: Abi>() -> Result {
    with(|tools| {
        tools.users -= 1;
        if tools.users == 0 {
            (tools.sessions, tools.registrations, tools.has_threads) = Default::default();
        }
        Ok(())
    })
}
