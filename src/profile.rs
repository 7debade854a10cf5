//! Noting and recording calls, under the names that they have in C.

use std::sync::LazyLock;

use rankwise_core::profile::{self, Call};
use rankwise_core::{self as core, Collective};

use crate::universe;

/// The calls that are no collectives, in the order of [`NAMES`].
#[derive(Clone, Copy)]
pub(crate) enum Function {
    Send,
    Isend,
    Recv,
    Irecv,
    Sendrecv,
    Probe,
    Wait,
}

const NAMES: [&str; 7] = ["MPI_Send", "MPI_Isend", "MPI_Recv", "MPI_Irecv", "MPI_Sendrecv", "MPI_Probe", "MPI_Wait"];

pub(crate) fn name_calls() {
    static ALL: LazyLock<Vec<&str>> = LazyLock::new(|| {
        let both_forms = |collective: &Collective| {
            let name = collective.to_string();
            [format!("MPI_{}{}", name[..1].to_uppercase(), &name[1..]), format!("MPI_I{name}")]
                .map(|name| &*name.leak())
        };
        NAMES.into_iter().chain(Collective::ALL.iter().flat_map(both_forms)).collect()
    });
    profile::name_calls(&ALL);
}

/// Keep the result until the call returns. `to` is a rank of `comm`.
#[inline(always)]
pub(crate) fn begin(
    function: Function,
    comm: Option<&core::Comm>,
    bytes: Option<usize>,
    to: Option<usize>,
) -> Option<Call> {
    profile::note_call(function as u32);
    profile::is_on().then(|| record(function as u32, comm, bytes, to))
}

#[inline(always)]
pub(crate) fn begin_collective(
    collective: Collective,
    is_blocking: bool,
    comm: &core::Comm,
    bytes: impl FnOnce() -> Option<usize>,
) -> Option<Call> {
    let number = NAMES.len() as u32 + 2 * collective as u32 + u32::from(!is_blocking);
    profile::note_call(number);
    profile::is_on().then(|| record(number, Some(comm), bytes(), None))
}

#[inline(never)]
fn record(number: u32, comm: Option<&core::Comm>, bytes: Option<usize>, to: Option<usize>) -> Call {
    let name = |comm| if universe::is_world(comm) { "MPI_COMM_WORLD".to_owned() } else { String::new() };
    let mut call = Call::begin(number, comm.map_or(0, |comm| comm.label.get(comm.size(), || name(comm))));
    (call.bytes, call.to) =
        (bytes.map(|bytes| bytes as u64), comm.zip(to).and_then(|(comm, to)| comm.peers().get(to).copied()));
    call
}
