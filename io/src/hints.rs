//! The info hints of a file, which have ROMIO's names. Those of rank 0 count.

use rankwise_core::Info;

/// Each hint, and the greatest value that it takes. The last two take words, which count from 1.
const KEYS: [(&str, i64); 6] = [
    ("cb_nodes", i32::MAX as i64),
    ("cb_buffer_size", 1 << 30),
    ("striping_unit", 1 << 30),
    ("striping_factor", 1 << 16),
    ("romio_cb_read", 0),
    ("romio_cb_write", 0),
];
const WORDS: [&str; 3] = ["automatic", "enable", "disable"];

/// Whether collective calls go through aggregators.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Buffering {
    Automatic,
    Always,
    Never,
}

/// The value for each of `KEYS`, which is 0 if the program has given none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Hints(pub(crate) [i64; KEYS.len()]);

impl Hints {
    /// These hints with those of `info`. Unknown keys and values are ignored.
    pub(crate) fn with(mut self, info: Option<&Info>) -> Self {
        for ((key, most), value) in KEYS.into_iter().zip(&mut self.0) {
            let text = info.and_then(|info| info.get(key)).unwrap_or_default();
            let text = String::from_utf8_lossy(text.trim_ascii());
            let given = match most {
                0 => (1..).zip(WORDS).find(|(_, word)| word.eq_ignore_ascii_case(&text)).map(|(number, _)| number),
                _ => text.parse().ok().filter(|&number: &i64| number > 0).map(|number| number.min(most)),
            };
            *value = given.unwrap_or(*value);
        }
        self
    }

    fn given(&self, index: usize) -> Option<u64> {
        Some(self.0[index].cast_unsigned()).filter(|&value| value > 0)
    }

    pub(crate) fn aggregators(&self) -> Option<u64> {
        self.given(0)
    }

    pub(crate) fn buffer_bytes(&self) -> Option<u64> {
        self.given(1)
    }

    /// The bytes in a stripe, and the number of targets.
    pub(crate) fn stripes(&self) -> [Option<u64>; 2] {
        [self.given(2), self.given(3)]
    }

    pub(crate) fn buffering(&self, is_write: bool) -> Buffering {
        [Buffering::Automatic, Buffering::Always, Buffering::Never]
            [self.0[4 + usize::from(is_write)].max(1) as usize - 1]
    }

    /// The hints in effect, if there are so many `aggregators` with so many `buffer_bytes`.
    pub(crate) fn to_info(mut self, aggregators: usize, buffer_bytes: u64) -> Info {
        let info = Info::default();
        (self.0[0], self.0[1]) = (aggregators as i64, buffer_bytes.cast_signed());
        for ((key, most), value) in KEYS.into_iter().zip(self.0) {
            match (most, value) {
                (0, _) => info.set(key, WORDS[value.max(1) as usize - 1]),
                (_, 0) => {}
                _ => info.set(key, value.to_string()),
            }
        }
        info
    }
}
