//! PMI-1's wire format, free of I/O: lines of `key=value` fields parted by spaces, in any order.

use std::fmt;
use std::str::FromStr;

use crate::Notice;

/// The longest line that either side accepts, without its newline.
pub(crate) const MAX_LINE: usize = 64 << 10;

/// Bytes that are not PMI-1.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Malformed {
    #[error("a line of more than {MAX_LINE} bytes")]
    TooLong,
    #[error("a line that is no PMI-1 command: {0:.80}")]
    NoCommand(String),
}

/// One request or reply.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Message(String);

impl Message {
    pub(crate) fn new(command: &str) -> Self {
        Self(format!("cmd={command}"))
    }

    /// Adds a field. The value must hold no space or newline.
    pub(crate) fn with(mut self, key: &str, value: impl fmt::Display) -> Self {
        self.0 += &format!(" {key}={value}");
        self
    }

    fn parse(line: &[u8]) -> Result<Self, Malformed> {
        let message = Self(String::from_utf8_lossy(line).into_owned());
        if message.command().is_empty() { Err(Malformed::NoCommand(format!("{:?}", message.0))) } else { Ok(message) }
    }

    /// The command; `mcmd` opens one that spans several lines.
    pub(crate) fn command(&self) -> &str {
        self.field("cmd").or_else(|| self.field("mcmd")).unwrap_or_default()
    }

    pub(crate) fn field(&self, key: &str) -> Option<&str> {
        self.0.split_ascii_whitespace().find_map(|field| field.strip_prefix(key)?.strip_prefix('='))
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

    pub(crate) fn to_line(&self) -> Vec<u8> {
        [self.0.as_bytes(), b"\n"].concat()
    }
}

impl fmt::Display for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl Notice {
    pub(crate) fn from_message(message: &Message) -> Option<Self> {
        Some(match message.field("lost") {
            Some(_) => Self::Lost { rank: message.number("lost")?, cause: message.text("cause")? },
            None => Self::Inquiry,
        })
    }
}

/// Cuts a stream of bytes into messages.
#[derive(Default)]
pub(crate) struct Decoder(Vec<u8>);

impl Decoder {
    pub(crate) fn feed(&mut self, bytes: &[u8]) {
        self.0.extend_from_slice(bytes);
    }

    /// Takes the next message, if all of it has arrived.
    pub(crate) fn pop(&mut self) -> Result<Option<Message>, Malformed> {
        let Some(end) = self.0.iter().take(MAX_LINE + 1).position(|&byte| byte == b'\n') else {
            return if self.0.len() > MAX_LINE { Err(Malformed::TooLong) } else { Ok(None) };
        };
        let message = Message::parse(&self.0[..end]);
        self.0.drain(..=end);
        message.map(Some)
    }
}

/// Bytes per stored chunk. In hex that is half of Slurm's limit, which covers the whole line.
const CHUNK: usize = 256;

/// Spells a binary value as one or more short words. Each begins with `+` if another follows, else with `.`.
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
        let reply = Message::parse(b"rc=-1  msg=no_such_key cmd=get_result value=a=b\r").unwrap();
        assert_eq!((reply.command(), reply.field("value"), reply.field("val")), ("get_result", Some("a=b"), None));
        assert!(!reply.succeeded());
        assert!(Message::parse(b"cmd=barrier_out tag=3").unwrap().succeeded());
    }

    #[test]
    fn an_endless_line_is_refused() {
        let mut decoder = Decoder::default();
        decoder.feed(&[b'x'; MAX_LINE]);
        assert_eq!(decoder.pop(), Ok(None));
        decoder.feed(b"x");
        assert_eq!(decoder.pop(), Err(Malformed::TooLong));
    }

    proptest! {
        #[test]
        fn messages_survive_any_cutting(sent in vec(btree_map("k[a-z_]{0,8}", "[!-~]{0,20}", 0..5), 0..6), cut in 1..50usize) {
            let build = |fields| Iterator::fold(fields, Message::new("put"), |m, (k, v): (&String, _)| m.with(k, v));
            let stream: Vec<u8> = sent.iter().flat_map(|fields| build(fields.iter()).to_line()).collect();
            let (mut decoder, mut received) = (Decoder::default(), Vec::new());
            for piece in stream.chunks(cut) {
                decoder.feed(piece);
                received.extend(std::iter::from_fn(|| decoder.pop().unwrap()));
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
            let last = std::iter::from_fn(|| decoder.pop().transpose()).last();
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
