//! The wire formats of PMI-1 and PMI-2, free of I/O. In both, a message is `key=value` fields in any order.

use std::fmt;
use std::str::FromStr;

/// The longest message that either side accepts, without its framing.
pub(crate) const MAX_LINE: usize = 64 << 10;
/// The width of the decimal length before a PMI-2 message.
const HEADER: usize = 6;

/// The commands that `rankwise run` adds to PMI-1. A program may be linked to another version of Rankwise than its
/// launcher, so their spellings on the wire are fixed.
pub(crate) mod extension {
    /// From a rank: it understands the notice below. There is no reply.
    pub(crate) const SUBSCRIBE: &str = "want_notices";
    /// To a rank: another has died or been cut off.
    pub(crate) const RANK_LOST: &str = "lost";
    /// The key under which the launcher lists the ranks that have exited without joining a barrier, as if rank 0 had.
    pub(crate) const ABSENT_KEY: &str = "absent";
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Dialect {
    /// Lines, with fields separated by spaces.
    Pmi1,
    /// A length, then fields that each end in `;`. One within a value is doubled.
    Pmi2,
}

/// Bytes that are not PMI.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Malformed {
    #[error("a message of more than {MAX_LINE} bytes")]
    TooLong,
    #[error("a message that does not begin with its length")]
    NoLength,
    #[error("a message that is no PMI command: {0:.80}")]
    NoCommand(String),
}

/// One request or reply.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Message(Vec<(String, String)>);

impl Message {
    pub(crate) fn new(command: &str) -> Self {
        Self(Vec::new()).with("cmd", command)
    }

    /// Adds a field. For PMI-1 the value must hold no space or newline.
    pub(crate) fn with(mut self, key: &str, value: impl fmt::Display) -> Self {
        self.0.push((key.to_owned(), value.to_string()));
        self
    }

    fn parse(bytes: &[u8], dialect: Dialect) -> Result<Self, Malformed> {
        let text = String::from_utf8_lossy(bytes);
        let pair = |field: &str| field.split_once('=').map(|(key, value)| (key.to_owned(), value.to_owned()));
        let message = Self(match dialect {
            Dialect::Pmi1 => text.split_ascii_whitespace().filter_map(pair).collect(),
            Dialect::Pmi2 => split_at_semicolons(&text).filter_map(|field| pair(&field)).collect(),
        });
        if message.command().is_empty() { Err(Malformed::NoCommand(format!("{text:?}"))) } else { Ok(message) }
    }

    /// The command; `mcmd` opens one that spans several lines.
    pub(crate) fn command(&self) -> &str {
        self.field("cmd").or_else(|| self.field("mcmd")).unwrap_or_default()
    }

    pub(crate) fn field(&self, key: &str) -> Option<&str> {
        self.0.iter().find(|(name, _)| name == key).map(|(_, value)| &**value)
    }

    pub(crate) fn number<T: FromStr>(&self, key: &str) -> Option<T> {
        self.field(key)?.parse().ok()
    }

    /// A field that holds text in hex.
    pub(crate) fn text(&self, key: &str) -> Option<String> {
        Some(String::from_utf8_lossy(&hex::decode(self.field(key)?).ok()?).into_owned())
    }

    /// Whether a reply reports success. Some launchers leave `rc` out when it is 0.
    pub(crate) fn succeeded(&self) -> bool {
        self.field("rc").is_none_or(|code| code == "0")
    }

    pub(crate) fn encode(&self, dialect: Dialect) -> Vec<u8> {
        match dialect {
            Dialect::Pmi1 => format!("{self}\n").into(),
            Dialect::Pmi2 => {
                let body: String =
                    self.0.iter().map(|(key, value)| format!("{key}={};", value.replace(';', ";;"))).collect();
                format!("{:<HEADER$}{body}", body.len()).into()
            }
        }
    }
}

impl fmt::Display for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let space = |index| if index == 0 { "" } else { " " };
        self.0.iter().enumerate().try_for_each(|(index, (key, value))| write!(f, "{}{key}={value}", space(index)))
    }
}

fn split_at_semicolons(text: &str) -> impl Iterator<Item = String> {
    let mut rest = text.chars().peekable();
    std::iter::from_fn(move || {
        rest.peek()?;
        Some(std::iter::from_fn(|| rest.next().filter(|&c| c != ';' || rest.next_if_eq(&';').is_some())).collect())
    })
}

/// Cuts a stream of bytes into messages.
#[derive(Default)]
pub(crate) struct Decoder(Vec<u8>);

impl Decoder {
    pub(crate) fn feed(&mut self, bytes: &[u8]) {
        self.0.extend_from_slice(bytes);
    }

    /// Takes the next message, if all of it has arrived.
    pub(crate) fn pop(&mut self, dialect: Dialect) -> Result<Option<Message>, Malformed> {
        let (start, end) = match dialect {
            Dialect::Pmi1 => match self.0.iter().take(MAX_LINE + 1).position(|&byte| byte == b'\n') {
                Some(newline) => (0, newline + 1),
                None if self.0.len() > MAX_LINE => return Err(Malformed::TooLong),
                None => return Ok(None),
            },
            Dialect::Pmi2 => {
                let Some(header) = self.0.get(..HEADER) else { return Ok(None) };
                match str::from_utf8(header).ok().and_then(|digits| digits.trim().parse::<usize>().ok()) {
                    Some(length @ ..=MAX_LINE) => (HEADER, HEADER + length),
                    Some(_) => return Err(Malformed::TooLong),
                    None => return Err(Malformed::NoLength),
                }
            }
        };
        let Some(message) = self.0.get(start..end).map(|bytes| Message::parse(bytes, dialect)) else { return Ok(None) };
        self.0.drain(..end);
        message.map(Some)
    }
}

/// Bytes per stored chunk. In hex a chunk takes half of Slurm's limit, which applies to the whole request.
const CHUNK: usize = 256;

/// Launchers allow 63 characters. The key has at most 32, and comes last so that no two triples collide.
pub(crate) fn chunk_key(rank: u32, key: &str, index: usize) -> String {
    format!("r{rank}-{index}-{key}")
}

/// Encodes a binary value as one or more chunks of hex. Each begins with `+` if another follows, else with `.`.
pub(crate) fn to_chunks(value: &[u8]) -> impl Iterator<Item = String> {
    let last = value.len().saturating_sub(1) / CHUNK;
    (0..=last).map(move |index| {
        let rest = &value[index * CHUNK..];
        if index < last { format!("+{}", hex::encode(&rest[..CHUNK])) } else { format!(".{}", hex::encode(rest)) }
    })
}

/// A chunk's bytes and whether another follows, if [`to_chunks`] could have made it.
pub(crate) fn from_chunk(chunk: &str) -> Option<(Vec<u8>, bool)> {
    let (mark, digits) = chunk.split_at_checked(1).filter(|(mark, _)| matches!(*mark, "+" | "."))?;
    Some((hex::decode(digits).ok()?, mark == "+"))
}

#[cfg(test)]
mod tests {
    use proptest::collection::{btree_map, vec};
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn replies_are_read_by_key() {
        let reply = Message::parse(b"rc=-1  msg=no_such_key cmd=get_result value=a=b\r", Dialect::Pmi1).unwrap();
        assert_eq!((reply.command(), reply.field("value"), reply.field("val")), ("get_result", Some("a=b"), None));
        assert!(!reply.succeeded());
        assert!(Message::parse(b"cmd=barrier_out tag=3", Dialect::Pmi1).unwrap().succeeded());
    }

    #[test]
    fn pmi2_lengths_and_semicolons_are_read() {
        let pop = |bytes: &[u8]| Decoder(bytes.to_vec()).pop(Dialect::Pmi2);
        assert_eq!(pop(b"    19cmd=abort;"), Ok(None));
        assert_eq!(pop(b"19    cmd=abort;m=a;;b c;"), Ok(Some(Message::new("abort").with("m", "a;b c"))));
        assert_eq!(pop(b"999999"), Err(Malformed::TooLong));
        assert_eq!(pop(b"-1    "), Err(Malformed::NoLength));
    }

    #[test]
    fn an_endless_line_is_refused() {
        let mut decoder = Decoder::default();
        decoder.feed(&[b'x'; MAX_LINE]);
        assert_eq!(decoder.pop(Dialect::Pmi1), Ok(None));
        decoder.feed(b"x");
        assert_eq!(decoder.pop(Dialect::Pmi1), Err(Malformed::TooLong));
    }

    proptest! {
        #[test]
        fn messages_survive_any_cutting(sent in vec(btree_map("k[a-z_]{0,8}", "[!-~]{0,20}", 0..5), 0..6), cut in 1..50usize, two: bool) {
            let dialect = if two { Dialect::Pmi2 } else { Dialect::Pmi1 };
            let build = |fields| Iterator::fold(fields, Message::new("put"), |m, (k, v): (&String, _)| m.with(k, v));
            let stream: Vec<u8> = sent.iter().flat_map(|fields| build(fields.iter()).encode(dialect)).collect();
            let (mut decoder, mut received) = (Decoder::default(), Vec::new());
            for piece in stream.chunks(cut) {
                decoder.feed(piece);
                received.extend(std::iter::from_fn(|| decoder.pop(dialect).unwrap()));
            }
            prop_assert_eq!(received.len(), sent.len());
            for (message, fields) in received.iter().zip(&sent) {
                prop_assert!(fields.iter().all(|(key, value)| message.field(key) == Some(value)));
            }
        }

        #[test]
        fn garbage_costs_only_its_own_line(garbage in vec(any::<u8>(), 0..300)) {
            let mut decoder = Decoder::default();
            decoder.feed(&[&garbage, &b"\ncmd=finalize\n"[..]].concat());
            let last = std::iter::from_fn(|| decoder.pop(Dialect::Pmi1).transpose()).last();
            prop_assert_eq!(last, Some(Ok(Message::new("finalize"))));
        }

        #[test]
        fn values_survive_chunking(chunks in 0..4usize, extra in prop_oneof![Just(0), 0..CHUNK], seed: u8) {
            let value: Vec<u8> = (0..chunks * CHUNK + extra).map(|i| (i / 3) as u8 ^ seed).collect();
            let (mut joined, mut expected) = (Vec::new(), true);
            for chunk in to_chunks(&value) {
                prop_assert!(expected && chunk.len() <= 513);
                let (bytes, more) = from_chunk(&chunk).unwrap();
                joined.extend(bytes);
                expected = more;
            }
            prop_assert_eq!((joined, expected), (value, false));
        }
    }
}
