//! Where the ranks' output goes, what stands before its lines, and what the launcher adds to it.

use std::str::FromStr;

/// The default passes the ranks' bytes on unchanged, and adds nothing.
#[derive(Clone, Debug, Default)]
pub struct OutputFormat {
    /// What begins each line of standard output, and of standard error.
    pub prefixes: [Option<Pattern>; 2],
    /// The files that take the two streams.
    pub files: [Option<Pattern>; 2],
    /// Whether to say which ranks each host has, and how it is reached.
    pub hosts: bool,
    /// Whether to say where each rank is bound.
    pub bindings: bool,
    /// Whether to list the exit status of every rank at the end.
    pub exit_codes: bool,
}

/// Text in which `%r` is a rank, `%h` its host, `%p` the host's number, `%g` the job's, which is 0, `%t` the seconds since
/// the start, and `%%` a percent sign.
#[derive(Clone, Debug)]
pub struct Pattern(String);

/// What a pattern may name.
pub(crate) struct Origin<'a> {
    pub(crate) rank: u32,
    pub(crate) host: &'a str,
    pub(crate) host_number: u32,
    pub(crate) seconds: u64,
}

impl Pattern {
    pub(crate) fn expand(&self, origin: &Origin<'_>) -> String {
        self.try_expand(origin).unwrap_or_default()
    }

    fn try_expand(&self, origin: &Origin<'_>) -> Option<String> {
        let (mut text, mut letters) = (String::new(), self.0.chars());
        while let Some(letter) = letters.next() {
            match (letter == '%').then(|| letters.next()) {
                None | Some(Some('%')) => text.push(letter),
                Some(Some('r')) => text += &origin.rank.to_string(),
                Some(Some('h')) => text += origin.host,
                Some(Some('p')) => text += &origin.host_number.to_string(),
                Some(Some('g')) => text.push('0'),
                Some(Some('t')) => text += &origin.seconds.to_string(),
                Some(_) => return None,
            }
        }
        Some(text)
    }
}

impl FromStr for Pattern {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (pattern, origin) = (Self(text.to_owned()), Origin { rank: 0, host: "", host_number: 0, seconds: 0 });
        pattern.try_expand(&origin).map(|_| pattern).ok_or("after %, write r, h, p, g, t, or another %")
    }
}
