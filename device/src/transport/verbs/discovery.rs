//! Discovery: describing the adapters' ports. The rules that choose among them are in `port` and `choice`.

use std::fs;
use std::net::Ipv6Addr;
use std::path::{Path, PathBuf};

use verbs_sys::{self as sys, Library};

use super::objects::{Owned, check, text};
use super::port::{Gid, Port};
use crate::peer::Cause;
use crate::settings::VerbsSettings;
use crate::transport::interface::{Interface, prefix_bits};
use crate::transport::nic::local_cpus;

const CLASS: &str = "/sys/class/infiniband";
/// A RoCE port's addresses fill its table from the start, and no more than these are looked at.
const LAST_ROCE_GID: u8 = 31;

fn has_active_port() -> bool {
    let entries = |folder: PathBuf| fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let mut ports = entries(CLASS.into()).flat_map(|device| entries(device.join("ports")));
    ports.any(|port| fs::read_to_string(port.join("state")).is_ok_and(|state| state.contains(": ACTIVE")))
}

/// Calls `visit` with each device and its name. The device is valid only within the call.
fn for_each_device(library: &Library, mut visit: impl FnMut(*mut sys::ibv_device, &str)) {
    let mut count = 0;
    // SAFETY: the list holds `count` devices, and is freed after the last use of any that was not opened.
    unsafe {
        let list = (library.get_device_list)(&raw mut count);
        if !list.is_null() {
            for &device in std::slice::from_raw_parts(list, count as usize) {
                visit(device, &text((*device).name.as_ptr()));
            }
            (library.free_device_list)(list);
        }
    }
}

/// Opens the device called `wanted`.
pub(super) fn open_device(library: &'static Library, wanted: &str) -> Result<Owned<sys::ibv_context>, Cause> {
    let mut context = Err("it has gone".into());
    for_each_device(library, |device, name| {
        if name == wanted {
            // SAFETY: the device is valid here, and nothing else owns the context.
            context = unsafe { Owned::new((library.open_device)(device), library.close_device, "open it") };
        }
    });
    context
}

/// Each port that the settings allow, or why it cannot be described.
pub(in crate::transport) fn describe_ports(settings: &VerbsSettings) -> Result<Vec<Result<Port, Cause>>, Cause> {
    // What can be told without libibverbs is told first, since a libfabric that brings its own cannot load after ours.
    if !has_active_port() {
        return Err(
            "no RDMA port is active; check `ibv_devinfo`, the cable, and on InfiniBand that a subnet manager runs"
                .into(),
        );
    }
    let (library, mut devices) = (sys::load()?, Vec::new());
    // SAFETY: the device is valid here.
    for_each_device(library, |device, name| devices.push((name.to_owned(), unsafe { (*device).transport_type })));
    let mut ports = Vec::new();
    for (name, transport) in devices {
        let count = fs::read_dir(Path::new(CLASS).join(&name).join("ports")).map_or(1, Iterator::count) as u8;
        let numbers = Vec::from_iter((1..=count).filter(|&number| settings.allows(&name, number)));
        let context = match transport {
            _ if numbers.is_empty() => Err("RANKWISE_VERBS_DEVICE names none of its ports".into()),
            sys::IBV_TRANSPORT_IB => open_device(library, &name),
            _ => Err("it is neither InfiniBand nor RoCE".into()),
        };
        let results = match context {
            Ok(context) => {
                Vec::from_iter(numbers.iter().map(|&number| describe(library, &context, &name, number, settings)))
            }
            Err(cause) => vec![Err(cause)],
        };
        ports.extend(results.into_iter().map(|result| result.map_err(|cause| format!("{name}: {cause}"))));
    }
    Ok(ports)
}

fn describe(
    library: &Library,
    context: &Owned<sys::ibv_context>,
    device: &str,
    number: u8,
    settings: &VerbsSettings,
) -> Result<Port, Cause> {
    let folder = Path::new(CLASS).join(device);
    let read = |file: &str| fs::read_to_string(folder.join(format!("ports/{number}/{file}"))).unwrap_or_default();
    let gigabits = read("rate").split(' ').next().and_then(|rate| rate.parse::<f64>().ok());
    let mut port = Port {
        device: device.into(),
        number,
        is_software: Interface::inspect(Path::new("/sys"), device, false).0 == Interface::SoftRoce,
        megabits: (gigabits.unwrap_or(0.0) * 1000.0) as u32,
        cpus: local_cpus(&folder.join("device")),
        ..Port::default()
    };
    // SAFETY: the context is open, and each query fills the structure that it is given.
    unsafe {
        check((library.query_device)(context.raw(), &raw mut port.limits), "query it")?;
        check((library.query_port)(context.raw(), number, &raw mut port.attributes), "query its port")?;
    }
    let gid_at = |index: u8| {
        let mut gid = sys::ibv_gid { raw: [0; 16] };
        // SAFETY: the context is open; a failed query leaves the zeros, which are no address.
        let address = Ipv6Addr::from(unsafe {
            (library.query_gid)(context.raw(), number, index.into(), &raw mut gid);
            gid.raw
        });
        (!address.is_unspecified()).then(|| Gid {
            index,
            address,
            is_roce_v2: read(&format!("gid_attrs/types/{index}")).contains("v2"),
            prefix_bits: prefix_bits(address.to_canonical()),
            is_on_tunnel: Interface::inspect(
                Path::new("/sys"),
                read(&format!("gid_attrs/ndevs/{index}")).trim(),
                false,
            )
            .0 == Interface::Tunnel,
        })
    };
    let pkey_at = |index: u16| {
        let mut key = 0;
        // SAFETY: the context is open; a failed query leaves the zero, which is an empty entry.
        unsafe { (library.query_pkey)(context.raw(), number, index.into(), &raw mut key) };
        u16::from_be(key)
    };
    let last = if port.is_ethernet() { LAST_ROCE_GID } else { 0 };
    port.gids = settings.gid_index.map_or(0..=last, |index| index..=index).filter_map(gid_at).collect();
    if !port.is_ethernet() {
        port.pkeys = (0..port.attributes.pkey_tbl_len).map(pkey_at).collect();
    }
    Ok(port)
}
