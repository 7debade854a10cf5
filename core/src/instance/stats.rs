//! `RANKWISE_STATS`.

use std::path::{Path, PathBuf};
use std::{fs, io};

use rankwise_device::{Device, Layer, Nic};
use serde_json::{Value, json};

use crate::error::{Class, Error, Result};

/// Later releases may add keys under this version, and neither remove nor redefine any.
const FORMAT: u32 = 1;

fn unwritable(folder: &Path, error: &io::Error) -> Error {
    let folder = folder.display();
    Error::new(
        Class::Other,
        format_args!(
            "cannot write statistics in {folder}: {error}; set RANKWISE_STATS to a folder that you can write to"
        ),
    )
}

/// Makes the folder, so that a bad one shows at the start of a job. The path stays right if the program changes folder.
pub(super) fn prepare(folder: &Path) -> Result<PathBuf> {
    fs::create_dir_all(folder).and_then(|()| fs::canonicalize(folder)).map_err(|error| unwritable(folder, &error))
}

pub(super) fn collect(rank: u32, device: &Device, mapped_operations: u64) -> Value {
    let (traffic, rma) = (device.traffic(), device.rma_counters());
    let (ofi, verbs) =
        if traffic.provider.is_some() { (&traffic.rails[..], &[][..]) } else { (&[][..], &traffic.rails[..]) };
    let sum = |rails: &[(Nic, u64)]| rails.iter().map(|(_, bytes)| bytes).sum::<u64>();
    let each = |rails: &[(Nic, u64)]| {
        Value::from_iter(rails.iter().map(|(nic, bytes)| json!({"device": nic.name, "sent_bytes": bytes})))
    };
    let collectives = device.usage().into_iter().map(|usage| {
        let layer = if usage.layer == Layer::Device { "device" } else { "generic" };
        json!({"name": usage.collective.name(), "layer": layer, "algorithm": usage.algorithm, "calls": usage.calls})
    });
    json!({
        "format": FORMAT,
        "rank": rank,
        "transports": {
            "ofi": {"provider": traffic.provider, "sent_bytes": sum(ofi), "rails": each(ofi)},
            "verbs": {"device": traffic.verbs_device(), "sent_bytes": sum(verbs), "rails": each(verbs)},
            "shm": {"sent_bytes": traffic.shm_bytes},
        },
        "registrations": {"hits": traffic.registrations.hits, "misses": traffic.registrations.misses},
        "rma": {"native": rma.native + mapped_operations, "active_message": rma.active_message},
        "collectives": collectives.collect::<Vec<_>>(),
    })
}

pub(super) fn write(folder: &Path, rank: u32, statistics: &Value) -> Result<()> {
    fs::write(folder.join(format!("rank-{rank}.json")), format!("{statistics:#}\n"))
        .map_err(|error| unwritable(folder, &error))
}
