//! The values of `-bind-to`, `-map-by` and `-membind`.

use std::num::NonZeroU32;

use rankwise_launcher::{Binding, MemoryPolicy, Unit, Units};

use super::options::count;

const ONE: NonZeroU32 = NonZeroU32::MIN;
const PLACES: &str = "core, hwthread, l1cache, l2cache, l3cache, socket or numa";

#[derive(Clone)]
pub(super) enum BindTo {
    Units(Units),
    Fixed(Binding),
}

#[derive(Clone, Copy, Default)]
pub(super) struct MapBy {
    domain: Option<Units>,
    /// `ppr:N`
    per_domain: Option<NonZeroU32>,
    /// `PE=N`
    width: Option<NonZeroU32>,
    /// `HWTCPUS`: the width counts hardware threads.
    counts_threads: bool,
    pub(super) alternates_hosts: bool,
}

#[derive(Clone, Copy)]
pub(super) struct MemBind(pub(super) Option<MemoryPolicy>);

fn unit(name: &str) -> Option<Unit> {
    Some(match name {
        "rr" => Unit::Processor,
        "hwthread" | "thread" | "pu" => Unit::Thread,
        "core" => Unit::Core,
        "l1cache" | "l1dcache" | "l1ucache" | "l1" => Unit::Cache(1),
        "l2cache" | "l2dcache" | "l2ucache" | "l2" => Unit::Cache(2),
        "l3cache" | "l3dcache" | "l3ucache" | "l3" => Unit::Cache(3),
        "socket" | "package" => Unit::Socket,
        "numa" => Unit::Numa,
        "board" | "machine" => Unit::Host,
        _ => return None,
    })
}

/// Reads a list such as `0,2-3`, whose parts `separator` divides.
fn numbers(text: &str, separator: char) -> Result<Vec<usize>, String> {
    let range = |part: &str| {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        Some(first.parse::<u16>().ok()?..=last.parse().ok()?).filter(|range| !range.is_empty())
    };
    let ranges =
        text.split(separator).map(|part| range(part).ok_or(format!("'{part}' is no number, and no range such as 0-3")));
    Ok(ranges.collect::<Result<Vec<_>, _>>()?.into_iter().flatten().map(usize::from).collect())
}

pub(super) fn bind_to(text: &str) -> Result<BindTo, String> {
    let text = text.to_lowercase();
    let (name, rest) = text.split_once(':').unwrap_or((&text, "1"));
    match (name, unit(name)) {
        ("none", _) => Ok(BindTo::Fixed(Binding::None)),
        ("user", _) => {
            Ok(BindTo::Fixed(Binding::Listed(rest.split(',').map(|set| numbers(set, '+')).collect::<Result<_, _>>()?)))
        }
        (_, Some(unit)) if ["overload-allowed", "if-supported"].contains(&rest) => Ok(BindTo::Units((unit, ONE))),
        (_, Some(unit)) => Ok(BindTo::Units((unit, count(rest)?))),
        (_, None) => Err(format!("give {PLACES}, or rr, user:LIST or none")),
    }
}

pub(super) fn map_by(text: &str) -> Result<MapBy, String> {
    let text = text.to_lowercase();
    let (mut words, mut map) = (text.split([':', ',']).peekable(), MapBy::default());
    if words.next_if_eq(&"ppr").is_some() {
        map.per_domain = Some(count(words.next().unwrap_or_default())?);
    }
    match words.next().unwrap_or_default() {
        "" | "slot" | "none" => {}
        "node" => map.alternates_hosts = map.per_domain.is_none(),
        name => map.domain = Some((unit(name).ok_or(format!("give {PLACES}, or slot, node or ppr:N:PLACE"))?, ONE)),
    }
    for word in words {
        match (word.split_once('='), &mut map.domain, word.parse()) {
            (Some(("pe", width)), ..) => map.width = Some(count(width)?),
            (_, Some((_, parts)), Ok(count)) => *parts = count,
            _ if word == "hwtcpus" => map.counts_threads = true,
            _ if ["oversubscribe", "corecpus"].contains(&word) => {}
            _ => {
                return Err(format!(
                    "leave out '{word}'; a place may be followed by a count, PE=N, HWTCPUS or OVERSUBSCRIBE"
                ));
            }
        }
    }
    Ok(map)
}

pub(super) fn membind(text: &str) -> Result<MemBind, String> {
    match text.split_once(':') {
        None if text == "none" => Ok(MemBind(None)),
        None if text == "firsttouch" => Ok(MemBind(Some(MemoryPolicy::FIRST_TOUCH))),
        Some((kind @ ("bind" | "interleave"), nodes)) => {
            let policy = MemoryPolicy::on_nodes(&numbers(nodes, ',')?, kind == "interleave");
            Ok(MemBind(Some(policy.ok_or("no host has so many NUMA nodes")?)))
        }
        _ => Err("give none, firsttouch, bind:NODES or interleave:NODES, which are the policies that Linux has".into()),
    }
}

impl MapBy {
    /// The ranks of a host that `ppr` asks for. Other hosts are taken to be like this one.
    pub(super) fn per_host(self) -> Option<NonZeroU32> {
        let domains = self.domain.and_then(|(unit, _)| NonZeroU32::new(unit.count_here() as u32));
        Some(self.per_domain?.saturating_mul(domains.unwrap_or(ONE)))
    }

    pub(super) fn binding(self, bind_to: Option<BindTo>) -> Binding {
        let is_thread = self.counts_threads || matches!(bind_to, Some(BindTo::Units((Unit::Thread, _))));
        let element = if is_thread { Unit::Thread } else { Unit::Core };
        // Several cores do not fit a domain of one.
        let domain =
            self.domain.filter(|&(unit, _)| self.width.is_none() || ![Unit::Core, Unit::Thread].contains(&unit));
        let each = match (bind_to, self.width, domain) {
            (Some(BindTo::Fixed(binding)), ..) => return binding,
            (_, Some(width), _) => (element, width),
            (Some(BindTo::Units(units)), ..) | (None, None, Some(units)) => units,
            (None, None, None) => return Binding::Auto,
        };
        Binding::Units { each, domain: domain.unwrap_or((Unit::Host, ONE)), run: self.per_domain.unwrap_or(ONE) }
    }
}
