//! The sizes at which the overrides leave a collective to the generic layer, and the file in which a user gives them.

use std::fs::File;
use std::hash::BuildHasher;
use std::io::Read;

use rankwise_algorithms::{Collective, NodeMap};
use rankwise_cvars::{Error, Reader, Setting, decode_text, nearest};
use serde::{Deserialize, Serialize};

const FORMAT: u32 = 1;
const LONGEST_FILE: u64 = 1 << 20;

/// A set of sizes. Bit `n` stands for those above 2ⁿ⁻¹ bytes and up to 2ⁿ.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Sizes(u64);

impl Sizes {
    pub(crate) const NONE: Self = Self(0);
    pub(crate) const ALL: Self = Self(u64::MAX);

    /// The sizes above `bytes`, which is a power of two.
    pub(crate) const fn above(bytes: u64) -> Self {
        Self(u64::MAX << bytes.ilog2() << 1)
    }

    #[inline(always)]
    pub(crate) fn contains(self, bytes: u64) -> bool {
        self.0 != 0 && self.0 >> (u64::BITS - bytes.saturating_sub(1).leading_zeros()).min(63) & 1 != 0
    }
}

/// Who serves the sizes above the last range's, and up to a bound.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SizeRange {
    /// A power of two, or `None` for all the rest.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub up_to: Option<u64>,
    /// Whether the device does.
    pub device: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Shape {
    ranks: u32,
    hosts: u32,
    collectives: std::collections::BTreeMap<String, Vec<SizeRange>>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Document {
    format: u32,
    communicators: Vec<Shape>,
}

/// The text of a file that gives these choices to communicators of `ranks` on `hosts`.
pub fn write_tuning_file(ranks: u32, hosts: u32, tuning: impl Iterator<Item = (Collective, Vec<SizeRange>)>) -> String {
    let collectives = tuning.map(|(collective, ranges)| (collective.name().to_owned(), ranges)).collect();
    let document = Document { format: FORMAT, communicators: vec![Shape { ranks, hosts, collectives }] };
    serde_json::to_string_pretty(&document).expect("numbers and names can be written") + "\n"
}

/// For ranks, hosts and a collective, the sizes that are declined. The first entry that fits counts.
#[derive(Clone, Debug, Default, Hash)]
pub(crate) struct TuningTable(Vec<((u32, u32, Collective), Sizes)>);

impl TuningTable {
    pub(crate) fn read(reader: &mut Reader) -> Result<Self, Error> {
        let setting = Setting::path(
            "RANKWISE_DEVICE_TUNING_FILE",
            "A file from `rankwise tune` that says at which sizes the device takes collectives over.",
        );
        let Some(path) = reader.read(&setting)? else { return Ok(Self::default()) };
        let mut bytes = Vec::new();
        let tuning = File::open(&path)
            .and_then(|file| file.take(LONGEST_FILE + 1).read_to_end(&mut bytes))
            .map_err(|cause| format!("{cause}; name a file that every rank can read"))
            .and_then(|_| Self::parse(&bytes))
            .map_err(|problem| Error { name: setting.name().into(), value: path.display().to_string(), problem })?;
        reader.agree_on(&setting, format!("a file with digest {:016x}", rustc_hash::FxBuildHasher.hash_one(&tuning)));
        Ok(tuning)
    }

    fn parse(bytes: &[u8]) -> Result<Self, String> {
        if bytes.len() as u64 > LONGEST_FILE {
            let limit = LONGEST_FILE >> 20;
            return Err(format!(
                "a device tuning file may have at most {limit} MiB; keep only the shapes that you run"
            ));
        }
        let malformed = |error| format!("{error}; give a file as `rankwise tune` writes it");
        let value: serde_json::Value = serde_json::from_str(&decode_text(bytes)).map_err(malformed)?;
        if let Some(format) = value["format"].as_u64().filter(|&format| format != u64::from(FORMAT)) {
            return Err(format!(
                "it has format {format}, and this version reads {FORMAT}; upgrade Rankwise, or tune again"
            ));
        }
        let Document { communicators, .. } = serde_json::from_value(value).map_err(malformed)?;
        let entries = communicators.iter().flat_map(|Shape { ranks, hosts, collectives }| {
            collectives.iter().map(|(name, ranges)| Ok(((*ranks, *hosts, collective(name)?), declined(name, ranges)?)))
        });
        entries.collect::<Result<_, _>>().map(Self)
    }

    pub(crate) fn declined(&self, nodes: &NodeMap, collective: Collective) -> Option<Sizes> {
        let wanted = (nodes.size(), nodes.node_count(), collective);
        self.0.iter().find(|(key, _)| *key == wanted).map(|&(_, sizes)| sizes)
    }
}

fn collective(name: &str) -> Result<Collective, String> {
    Collective::ALL.into_iter().find(|collective| collective.name() == name).ok_or_else(|| {
        let nearest = nearest(name, Collective::ALL.map(Collective::name)).unwrap_or_default();
        format!("there is no collective \"{name}\"; the nearest is \"{nearest}\"")
    })
}

/// Sizes beyond the last range are the device's.
fn declined(name: &str, ranges: &[SizeRange]) -> Result<Sizes, String> {
    let (mut declined, mut left) = (0, Sizes::ALL.0);
    for range in ranges {
        let above = range.up_to.filter(|bound| bound.is_power_of_two()).map_or(0, |bound| Sizes::above(bound).0);
        if left & !above == 0 || range.up_to.is_some_and(|bound| !bound.is_power_of_two()) {
            return Err(format!("in \"{name}\", each \"up_to\" must be a power of two above the one before"));
        }
        declined |= if range.device { 0 } else { left & !above };
        left = above;
    }
    Ok(Sizes(declined))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_written_is_read_and_bounds_are_inclusive() {
        let ranges =
            [(Some(64), true), (Some(4096), false), (None, true)].map(|(up_to, device)| SizeRange { up_to, device });
        let text = write_tuning_file(3, 3, [(Collective::Bcast, ranges.to_vec())].into_iter());
        let tuning = TuningTable::parse(text.as_bytes()).unwrap();
        let declined = tuning.declined(&NodeMap::one_per_node(3), Collective::Bcast).unwrap();
        assert_eq!(
            [0, 64, 65, 4096, 4097, u64::MAX].map(|bytes| declined.contains(bytes)),
            [false, false, true, true, false, false]
        );
        assert_eq!(tuning.declined(&NodeMap::one_per_node(4), Collective::Bcast), None);
    }

    #[test]
    fn a_bad_file_is_refused_with_the_remedy() {
        let with = |collectives| {
            format!(r#"{{"format": 1, "communicators": [{{"ranks": 2, "hosts": 1, "collectives": {collectives}}}]}}"#)
        };
        for (text, phrase) in [
            (String::new(), "as `rankwise tune` writes it"),
            (r#"{"format": 2, "other": []}"#.to_owned(), "upgrade"),
            (with(r#"{"bcst": []}"#), "nearest is \"bcast\""),
            (with(r#"{"bcast": [{"up_to": 100, "device": true}]}"#), "power of two"),
            (with(r#"{"bcast": [{"device": true}, {"up_to": 8, "device": true}]}"#), "above the one before"),
        ] {
            let problem = TuningTable::parse(text.as_bytes()).unwrap_err();
            assert!(problem.contains(phrase), "{problem}");
        }
    }
}
