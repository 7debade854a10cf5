//! The wrappers through which calls go while `RANKWISE_PROFILE` is set. A parameter's name tells what it means.

use crate::functions::{Function, Passing, Section};

/// The parameters that give a call's size, in the order in which they are looked for.
const SIZES: [(&str, &str); 5] = [
    ("count", "datatype"),
    ("origin_count", "origin_datatype"),
    ("sendcount", "sendtype"),
    ("recvcount", "recvtype"),
    ("recvcount", "datatype"),
];

/// Whether its calls are noted and recorded. Clocks, conversions of handles and tools' own calls are not.
pub(crate) fn is_recorded(section: &Section, function: &Function) -> bool {
    function.returns.is_none()
        && function.has_pmpi_name()
        && !["tools", "unsupported", "conversions"].contains(&section.module)
}

/// The statements that make the `call` of the function with this `number`, and record it.
pub(crate) fn body(function: &Function, number: usize, call: &str) -> String {
    let has = |name: &str| function.parameters.iter().any(|it| it.name == name && it.passing == Passing::Value);
    let name = function.name.to_lowercase().replace("mpi_i", "mpi_");
    let size = |(count, datatype): (&str, &str)| {
        (has(count) && has(datatype)).then(|| format!("profile::bytes({count} as isize, {datatype})"))
    };
    let is_in_place = "Some(sendbuf.addr()) == A::IN_PLACE.into()";
    let bytes = match (SIZES.into_iter().find_map(size), size(SIZES[3])) {
        (Some(bytes), _) if has("partitions") => {
            format!("{bytes}.map(|bytes| bytes.saturating_mul(partitions as u64))")
        }
        (_, Some(received)) if name.contains("scatter") => received,
        (Some(sent), Some(received)) => format!("if {is_in_place} {{ {received} }} else {{ {sent} }}"),
        (bytes, _) => bytes.unwrap_or("None".into()),
    };
    let to = match () {
        () if has("dest") && has("comm") => "profile::peer(comm, dest)",
        () if has("target_rank") => "profile::target(win, target_rank)",
        () => "None",
    };
    let counts = |side| format!("({side}counts.integers(\"counts\"), {side}type)");
    let afterwards = match &*name {
        "mpi_alltoall" => "profile::send_blocks(&mut call, comm, None);".into(),
        "mpi_alltoallv" => format!(
            "profile::send_blocks(&mut call, comm, Some(if {is_in_place} {{ {} }} else {{ {} }}));",
            counts("recv"),
            counts("send")
        ),
        "mpi_start" => r#"profile::start_sends(&mut call, Array::new(request, "request"), 1);"#.into(),
        "mpi_startall" => {
            r#"profile::start_sends(&mut call, Array::new(array_of_requests, "requests"), count);"#.into()
        }
        _ if name.ends_with("send_init") => "profile::defer_send(&mut call, *request);".into(),
        _ => String::new(),
    };
    let before =
        if name == "mpi_request_free" { r#"profile::forget_send(Array::new(request, "request"));"# } else { "" };
    let takes_comm = function.parameters.iter().find(|it| it.base == "MPI_Comm" && it.passing == Passing::Value);
    let label = takes_comm.map_or("0".into(), |comm| format!("profile::label({})", comm.name));
    format!(
        "{before} let mut call = profile::Call::begin({number}, {label}); let code_ = {call}; \
         if code_ == A::SUCCESS {{ call.bytes = {bytes}; call.to = {to}; {afterwards} }} code_"
    )
}
