//! Events, their one source of time, and the enumerations that name their elements.
//!
//! A callback runs within the MPI call that raises the event, on its thread and under no lock. An event is dropped only for
//! want of a callback that is safe enough.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ffi::c_int;
use std::sync::Arc;

use rustix::time::{ClockId, clock_gettime};

use super::{Out, at, describe, find, store, with};
use crate::Abi;
use crate::api::info::publish;
use crate::error::{Result, ensure, error};
use crate::handle::Handle;
use crate::objects::{Datatype, Info};
use crate::pointer::{Address, ArrayOut, Callback};

/// The name and the description of each type of event, and the names of its elements, which are `int`s.
pub(super) const EVENTS: [(&str, &str, [&str; 2]); 2] = [
    ("communicator_created", "This process has become a member of a new communicator.", ["rank", "size"]),
    ("error_raised", "An MPI call is about to give an error to its handler.", ["class", "is_fatal"]),
];

/// The types of event, in the order of [`EVENTS`].
#[derive(Clone, Copy)]
pub(crate) enum Event {
    CommunicatorCreated,
    ErrorRaised,
}

type OnEvent = unsafe extern "C" fn(event: usize, registration: usize, safety: c_int, state: usize);
type OnDropped = unsafe extern "C" fn(count: isize, registration: usize, source: c_int, safety: c_int, state: usize);
type OnFree = unsafe extern "C" fn(registration: usize, safety: c_int, state: usize);

pub(super) type Registrations = BTreeMap<usize, Registration>;

pub(super) struct Registration {
    event: c_int,
    /// A function and its state for each level of safety. Both ABIs give stricter levels greater numbers.
    callbacks: BTreeMap<c_int, (OnEvent, usize)>,
    on_dropped: Option<OnDropped>,
    /// The threads that are in a callback hold it too.
    on_free: Arc<FreeCallback>,
}

/// It runs once no callback can.
#[derive(Default)]
struct FreeCallback(std::sync::OnceLock<(OnFree, usize, c_int, usize)>);

impl Drop for FreeCallback {
    fn drop(&mut self) {
        if let Some(&(function, registration, safety, state)) = self.0.get() {
            // SAFETY: MPI requires the function to stay valid until it has been called.
            unsafe { function(registration, safety, state) };
        }
    }
}

/// What an `MPI_T_event_instance` stands for.
#[derive(Clone, Copy)]
struct Occurrence {
    elements: [c_int; 2],
    time: isize,
}

thread_local! {
    /// The event whose callback this thread is in.
    static CURRENT: Cell<Option<Occurrence>> = const { Cell::new(None) };
}
/// The handle of that event.
const CURRENT_HANDLE: usize = 1;

fn nanoseconds() -> isize {
    let time = clock_gettime(ClockId::Monotonic);
    (time.tv_sec * 1_000_000_000 + time.tv_nsec) as isize
}

/// What a callback must be safe for: other threads may be in it too, if the program's can call MPI at once.
fn required_safety<A: Abi>() -> c_int {
    A::T_CB_SAFETY[if crate::table::is_shared() { 2 } else { 0 }]
}

/// Calls the functions that are registered for `event`.
#[cold]
pub(crate) fn raise<A: Abi>(event: Event, elements: [c_int; 2]) {
    let (occurrence, safety) = (Occurrence { elements, time: nanoseconds() }, required_safety::<A>());
    let listeners = super::lock(&super::TOOLS).as_ref().map(|tools| {
        let registrations = tools.registrations.iter().filter(|(_, it)| it.event == event as c_int);
        Vec::from_iter(registrations.filter_map(|(&handle, it)| {
            let safe_enough = it.callbacks.range(safety..).next();
            let (_, &(function, state)) = safe_enough.or(it.callbacks.last_key_value())?;
            Some((handle, safe_enough.map(|_| function), it.on_dropped, state, it.on_free.clone()))
        }))
    });
    for (registration, on_event, on_dropped, state, _on_free) in listeners.unwrap_or_default() {
        let outer = CURRENT.replace(Some(occurrence));
        // SAFETY: MPI requires the functions to stay valid until the registration's free callback, which waits for this.
        unsafe {
            match (on_event, on_dropped) {
                (Some(function), _) => function(CURRENT_HANDLE, registration, safety, state),
                (None, Some(function)) => function(1, registration, 0, safety, state),
                (None, None) => {}
            }
        }
        CURRENT.set(outer);
    }
}

fn with_registration<R>(handle: usize, call: impl FnOnce(&mut Registration) -> Result<R>) -> Result<R> {
    with(|tools| {
        call(tools.registrations.get_mut(&handle).ok_or_else(|| error!(ToolHandle, "the registration is not valid"))?)
    })
}

fn check_safety<A: Abi>(registration: usize, safety: c_int) -> Result {
    with_registration(registration, |_| Ok(()))?;
    ensure!(A::T_CB_SAFETY.contains(&safety), Arg, "cb_safety is {safety}, which is no MPI_T_CB_REQUIRE_ constant");
    Ok(())
}

fn no_hints<A: Abi>(info: Option<&Cell<Handle<A, Info>>>) -> Result {
    info.map_or(Ok(()), |info| publish(Info::default(), info))
}

pub fn t_event_get_num<A: Abi>(count: &Cell<c_int>) -> Result {
    count.set(with(|_| Ok(EVENTS.len()))? as c_int);
    Ok(())
}

pub fn t_event_get_index<A: Abi>(name: &[u8], index: &Cell<c_int>) -> Result {
    with(|_| find(&EVENTS, |it| it.0.as_bytes() == name, index))
}

pub fn t_event_get_info<A: Abi>(
    index: c_int,
    name: ArrayOut<u8>,
    name_len: Out,
    verbosity: Out,
    datatypes: ArrayOut<Handle<A, Datatype>>,
    displacements: ArrayOut<isize>,
    element_count: Out,
    enumeration: Option<&Cell<usize>>,
    info: Option<&Cell<Handle<A, Info>>>,
    description: ArrayOut<u8>,
    description_len: Out,
    bind: Out,
) -> Result {
    let (own_name, help, elements) = with(|_| at(&EVENTS, index).copied())?;
    let room = |array: usize| element_count.filter(|_| array != 0).map_or(0, |room| room.get().max(0) as usize);
    datatypes.fill(room(datatypes.address()), elements.iter().map(|_| Handle::from_bits(A::INT)))?;
    displacements
        .fill(room(displacements.address()), (0..elements.len()).map(|at| (at * size_of::<c_int>()) as isize))?;
    store([
        (verbosity, A::T_VERBOSITY_USER_BASIC),
        (element_count, elements.len() as c_int),
        (bind, A::T_BIND_NO_OBJECT),
    ]);
    enumeration.inspect(|out| out.set(index as usize + 1));
    describe(name, name_len, own_name)?;
    describe(description, description_len, help)?;
    no_hints(info)
}

/// An enumeration's handle is its event's index plus one.
fn enumeration(handle: usize) -> Result<(&'static str, [&'static str; 2])> {
    let found = EVENTS.get(handle.wrapping_sub(1)).map(|&(name, _, elements)| (name, elements));
    with(|_| found.ok_or_else(|| error!(ToolHandle, "the enumeration is not valid")))
}

pub fn t_enum_get_info<A: Abi>(handle: usize, count: Out, name: ArrayOut<u8>, name_len: Out) -> Result {
    let (event, items) = enumeration(handle)?;
    store([(count, items.len() as c_int)]);
    describe(name, name_len, &format!("{event}_elements"))
}

pub fn t_enum_get_item<A: Abi>(handle: usize, index: c_int, value: Out, name: ArrayOut<u8>, name_len: Out) -> Result {
    describe(name, name_len, at(&enumeration(handle)?.1, index)?)?;
    store([(value, index)]);
    Ok(())
}

pub fn t_event_handle_alloc<A: Abi>(event: c_int, registration: &Cell<usize>) -> Result {
    with(|tools| {
        at(&EVENTS, event)?;
        registration.set(tools.new_handle());
        let new = Registration { event, callbacks: BTreeMap::new(), on_dropped: None, on_free: Arc::default() };
        tools.registrations.insert(registration.get(), new);
        Ok(())
    })
}

pub fn t_event_handle_free<A: Abi>(registration: usize, state: Address, function: Callback) -> Result {
    // SAFETY: the table declares this argument as an `MPI_T_event_free_cb_function`.
    let call =
        unsafe { function.optional::<OnFree>() }.map(|it| (it, registration, required_safety::<A>(), state.opaque()));
    with_registration(registration, |it| Ok(call.map(|call| it.on_free.0.set(call))))?;
    // It is dropped outside the lock.
    with(|tools| Ok(tools.registrations.remove(&registration))).map(drop)
}

pub fn t_event_register_callback<A: Abi>(
    registration: usize,
    safety: c_int,
    state: Address,
    function: Callback,
) -> Result {
    check_safety::<A>(registration, safety)?;
    // SAFETY: the table declares this argument as an `MPI_T_event_cb_function`.
    let function = unsafe { function.optional::<OnEvent>() };
    let register = |it: &mut Registration| match function {
        Some(function) => Ok(it.callbacks.insert(safety, (function, state.opaque()))),
        None => Ok(it.callbacks.remove(&safety)),
    };
    with_registration(registration, register).map(drop)
}

pub fn t_event_set_dropped_handler<A: Abi>(registration: usize, function: Callback) -> Result {
    // SAFETY: the table declares this argument as an `MPI_T_event_dropped_cb_function`.
    let function = unsafe { function.optional::<OnDropped>() };
    with_registration(registration, |it| Ok(std::mem::replace(&mut it.on_dropped, function))).map(drop)
}

/// No hint is known.
pub fn t_event_handle_set_info<A: Abi>(registration: usize) -> Result {
    with_registration(registration, |_| Ok(()))
}

pub fn t_event_handle_get_info<A: Abi>(registration: usize, info: &Cell<Handle<A, Info>>) -> Result {
    with_registration(registration, |_| no_hints(Some(info)))
}

pub fn t_event_callback_set_info<A: Abi>(registration: usize, safety: c_int) -> Result {
    check_safety::<A>(registration, safety)
}

pub fn t_event_callback_get_info<A: Abi>(registration: usize, safety: c_int, info: &Cell<Handle<A, Info>>) -> Result {
    check_safety::<A>(registration, safety).and_then(|()| no_hints(Some(info)))
}

fn occurrence(handle: usize) -> Result<Occurrence> {
    let current = CURRENT.get().filter(|_| handle == CURRENT_HANDLE);
    current.ok_or_else(|| error!(ToolHandle, "an event can be read only within its callback"))
}

fn give(elements: &[c_int], buffer: Address) -> Result {
    let bytes: &[u8] = bytemuck::cast_slice(elements);
    buffer.bytes(bytes.len())?.iter().zip(bytes).for_each(|(out, &byte)| out.set(byte));
    Ok(())
}

pub fn t_event_read<A: Abi>(event: usize, index: c_int, buffer: Address) -> Result {
    give(&[*at(&occurrence(event)?.elements, index)?], buffer)
}

pub fn t_event_copy<A: Abi>(event: usize, buffer: Address) -> Result {
    give(&occurrence(event)?.elements, buffer)
}

pub fn t_event_get_timestamp<A: Abi>(event: usize, time: &Cell<isize>) -> Result {
    occurrence(event).map(|it| time.set(it.time))
}

pub fn t_event_get_source<A: Abi>(event: usize, source: &Cell<c_int>) -> Result {
    occurrence(event).map(|_| source.set(0))
}

const SOURCES: [(&str, &str); 1] = [("monotonic_clock", "The host's clock since its boot, which MPI_Wtime reads too.")];

pub fn t_source_get_num<A: Abi>(count: &Cell<c_int>) -> Result {
    count.set(with(|_| Ok(SOURCES.len()))? as c_int);
    Ok(())
}

pub fn t_source_get_info<A: Abi>(
    index: c_int,
    name: ArrayOut<u8>,
    name_len: Out,
    description: ArrayOut<u8>,
    description_len: Out,
    ordering: Out,
    ticks_a_second: Option<&Cell<isize>>,
    most_ticks: Option<&Cell<isize>>,
    info: Option<&Cell<Handle<A, Info>>>,
) -> Result {
    let (own_name, help) = with(|_| at(&SOURCES, index).copied())?;
    store([(ordering, A::T_SOURCE_UNORDERED)]);
    ticks_a_second.inspect(|out| out.set(1_000_000_000));
    most_ticks.inspect(|out| out.set(isize::MAX));
    describe(name, name_len, own_name)?;
    describe(description, description_len, help)?;
    no_hints(info)
}

pub fn t_source_get_timestamp<A: Abi>(index: c_int, time: &Cell<isize>) -> Result {
    with(|_| at(&SOURCES, index).map(|_| time.set(nanoseconds())))
}
