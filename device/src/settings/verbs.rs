//! The settings of the native verbs transport.

use rankwise_cvars::{Error, Reader, Setting};

/// What overrides the native verbs transport's own tuning.
#[derive(Clone, Debug)]
pub(crate) struct VerbsSettings {
    /// Adapters with commas between them, each perhaps with a colon and a port.
    devices: Option<String>,
    pub(crate) most_connections: Option<u32>,
    pub(crate) gid_index: Option<u8>,
    /// As libibverbs counts: 1 is 256 bytes, and each step doubles.
    pub(crate) mtu: Option<u32>,
    pub(crate) pkey: Option<u16>,
    pub(crate) service_level: u8,
    pub(crate) traffic_class: u8,
}

impl VerbsSettings {
    pub(super) fn read(reader: &mut Reader) -> Result<Self, Error> {
        let devices = Setting::text(
            "RANKWISE_VERBS_DEVICE",
            "The adapters to use, such as mlx5_0,mlx5_1, or their ports, such as mlx5_0:1.",
        );
        let connections = Setting::integer(
            "RANKWISE_VERBS_MAX_CONNECTIONS",
            0,
            0..=i32::MAX.into(),
            "The most queue pairs that a rank keeps, 2 or more; 0 shares the adapter's among the host's ranks.",
        );
        let most_connections = match reader.read(&connections)? {
            0 => None,
            1 => {
                let problem =
                    "too few, since a rank needs one to ask for a connection and one to accept; use 2 or more";
                return Err(Error { name: connections.name().into(), value: "1".into(), problem: problem.into() });
            }
            limit => Some(limit as u32),
        };
        let gid_index = Setting::integer(
            "RANKWISE_VERBS_GID_INDEX",
            -1,
            -1..=255,
            "The port's address; -1 prefers RoCE v2, and then IPv4.",
        );
        let mtus = [
            ("auto", None),
            ("256", Some(1)),
            ("512", Some(2)),
            ("1024", Some(3)),
            ("2048", Some(4)),
            ("4096", Some(5)),
        ];
        let mtu = Setting::choice("RANKWISE_VERBS_MTU", None, &mtus, "Lowers the port's MTU.");
        let pkey = Setting::text(
            "RANKWISE_VERBS_PKEY",
            "The partition key, such as 0x8001; unset, rank 0's first as a full member.",
        );
        let level = Setting::integer("RANKWISE_VERBS_SERVICE_LEVEL", 0, 0..=15, "The service level.");
        let class = Setting::integer(
            "RANKWISE_VERBS_TRAFFIC_CLASS",
            0,
            0..=255,
            "The traffic class, which on RoCE v2 holds the DSCP.",
        );
        let key = reader.read(&pkey)?.map(|value| {
            let digits = value.to_ascii_lowercase();
            let key = digits.strip_prefix("0x").map_or_else(|| digits.parse(), |hex| u16::from_str_radix(hex, 16));
            key.map_err(|_| Error {
                name: pkey.name().into(),
                value,
                problem: "not a valid key; use 0x0001 to 0xffff".into(),
            })
        });
        Ok(Self {
            devices: reader.read(&devices)?,
            most_connections,
            gid_index: reader.read(&gid_index)?.try_into().ok(),
            mtu: reader.read(&mtu)?,
            pkey: key.transpose()?,
            service_level: reader.read(&level)? as u8,
            traffic_class: reader.read(&class)? as u8,
        })
    }

    /// Whether this port of `device` may be used.
    pub(crate) fn allows(&self, device: &str, port: u8) -> bool {
        let names = |entry: &str| [device, &format!("{device}:{port}")].contains(&entry.trim().trim_end_matches(':'));
        self.devices.as_ref().is_none_or(|list| list.split(',').any(names))
    }
}
