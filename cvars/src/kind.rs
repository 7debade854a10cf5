//! The types of value that a setting can have.

use std::path::PathBuf;

/// A type of value with its default and its bounds.
pub trait Kind {
    /// What reading the setting gives.
    type Value;

    /// Whether a bad value is an error even where a stronger spelling of the name overrides it, as in MPICH.
    const CHECKED_WHEN_OVERRIDDEN: bool = true;

    /// The value when the setting is unset.
    fn default_value(&self) -> Self::Value;

    /// The value that `text` spells, if it is valid.
    fn parse(&self, text: &str) -> Option<Self::Value>;

    /// The one spelling of `value` that listings use and that ranks compare.
    fn show(&self, value: &Self::Value) -> String;

    /// The valid values, as a phrase that can follow "use".
    fn valid(&self) -> String;
}

/// On or off.
#[derive(Clone, Copy, Debug)]
pub struct Flag {
    /// The value when unset.
    pub default: bool,
}

impl Kind for Flag {
    type Value = bool;

    fn default_value(&self) -> bool {
        self.default
    }

    fn parse(&self, text: &str) -> Option<bool> {
        match text.to_ascii_lowercase().as_str() {
            "1" | "yes" | "true" | "on" => Some(true),
            "0" | "no" | "false" | "off" => Some(false),
            _ => None,
        }
    }

    fn show(&self, value: &bool) -> String {
        u8::from(*value).to_string()
    }

    fn valid(&self) -> String {
        "1, yes, true, on or 0, no, false, off".into()
    }
}

/// A whole number between bounds.
#[derive(Clone, Copy, Debug)]
pub struct Integer {
    /// The value when unset.
    pub default: i64,
    /// The least valid value.
    pub min: i64,
    /// The greatest valid value.
    pub max: i64,
}

impl Kind for Integer {
    type Value = i64;

    fn default_value(&self) -> i64 {
        self.default
    }

    fn parse(&self, text: &str) -> Option<i64> {
        text.parse().ok().filter(|value| (self.min..=self.max).contains(value))
    }

    fn show(&self, value: &i64) -> String {
        value.to_string()
    }

    fn valid(&self) -> String {
        format!("a whole number from {} to {}", self.min, self.max)
    }
}

/// A number of bytes between bounds. The suffixes `k`, `M` and `G` are powers of 1024, and `B` or `iB` may follow.
#[derive(Clone, Copy, Debug)]
pub struct Size {
    /// The value when unset.
    pub default: u64,
    /// The least valid value.
    pub min: u64,
    /// The greatest valid value.
    pub max: u64,
}

impl Size {
    /// Any size, and 0 when unset.
    pub const ANY: Self = Self { default: 0, min: 0, max: u64::MAX };
}

impl Kind for Size {
    type Value = u64;

    fn default_value(&self) -> u64 {
        self.default
    }

    fn parse(&self, text: &str) -> Option<u64> {
        let number = text.trim_end_matches(|c: char| c.is_ascii_alphabetic());
        let shift = match text[number.len()..].to_ascii_lowercase().as_str() {
            "" | "b" => 0,
            "k" | "kb" | "kib" => 10,
            "m" | "mb" | "mib" => 20,
            "g" | "gb" | "gib" => 30,
            _ => return None,
        };
        let bytes = number.trim_end().parse::<u64>().ok()?.checked_mul(1 << shift)?;
        (self.min..=self.max).contains(&bytes).then_some(bytes)
    }

    fn show(&self, &bytes: &u64) -> String {
        let unit = [(30, "G"), (20, "M"), (10, "k")].into_iter().find(|&(shift, _)| bytes.trailing_zeros() >= shift);
        match unit {
            Some((shift, suffix)) if bytes > 0 => format!("{}{suffix}", bytes >> shift),
            _ => bytes.to_string(),
        }
    }

    fn valid(&self) -> String {
        match (self.min, self.max) {
            (0, u64::MAX) => "a size in bytes, such as 4096, 64k or 2M".into(),
            (min, max) => format!("a size in bytes from {} to {}", self.show(&min), self.show(&max)),
        }
    }
}

/// One of a list of words. Where several words have one value, the first is its name and the others are synonyms.
#[derive(Clone, Copy, Debug)]
pub struct Choice<'a, T> {
    /// The value when unset.
    pub default: T,
    /// Each word with its value.
    pub words: &'a [(&'a str, T)],
}

impl<T: Copy + PartialEq> Kind for Choice<'_, T> {
    type Value = T;

    const CHECKED_WHEN_OVERRIDDEN: bool = false;

    fn default_value(&self) -> T {
        self.default
    }

    fn parse(&self, text: &str) -> Option<T> {
        self.words.iter().find(|(word, _)| word.eq_ignore_ascii_case(text)).map(|&(_, value)| value)
    }

    fn show(&self, value: &T) -> String {
        self.words.iter().find(|(_, known)| known == value).map_or("", |(word, _)| word).into()
    }

    fn valid(&self) -> String {
        let names: Vec<_> =
            self.words.iter().filter(|(word, value)| self.show(value) == *word).map(|&(word, _)| word).collect();
        format!("one of {}", names.join(", "))
    }
}

/// Free text, or nothing when unset.
#[derive(Clone, Copy, Debug)]
pub struct Text;

impl Kind for Text {
    type Value = Option<String>;

    fn default_value(&self) -> Self::Value {
        None
    }

    fn parse(&self, text: &str) -> Option<Self::Value> {
        Some(Some(text.into()))
    }

    fn show(&self, value: &Self::Value) -> String {
        value.clone().unwrap_or_default()
    }

    fn valid(&self) -> String {
        "any text".into()
    }
}

/// A file or folder, or nothing when unset.
#[derive(Clone, Copy, Debug)]
pub struct FilePath;

impl Kind for FilePath {
    type Value = Option<PathBuf>;

    fn default_value(&self) -> Self::Value {
        None
    }

    fn parse(&self, text: &str) -> Option<Self::Value> {
        (!text.contains(char::REPLACEMENT_CHARACTER)).then(|| Some(text.into()))
    }

    fn show(&self, value: &Self::Value) -> String {
        value.as_ref().map(|path| path.display().to_string()).unwrap_or_default()
    }

    fn valid(&self) -> String {
        "a path in UTF-8".into()
    }
}
