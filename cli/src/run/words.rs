//! From the words of an `mpiexec` command line to the options of each of its programs.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;

use clap::error::{ContextKind, ContextValue, ErrorKind};
use clap::{Arg, Command, CommandFactory, Parser};

use super::Options;

const LONGEST_FILE: u64 = 16 << 20;

type Words = std::vec::IntoIter<OsString>;

/// One set of options for each program. A colon separates programs.
pub(super) fn parse(words: Vec<OsString>) -> Result<Vec<Options>, clap::Error> {
    let (mut command, mut words) = (Options::command(), words.into_iter());
    command.build();
    let (mut parts, mut has_read_file) = (Vec::new(), false);
    loop {
        let mut part = Part { command: &command, normalized: vec!["rankwise run".into()], spellings: Vec::new() };
        while let Some((option, path)) = part.take_options(&mut words) {
            let read = if has_read_file {
                Err(io::Error::other("give only one such file"))
            } else {
                read_configuration(&path)
            };
            let invalid =
                |error| Options::command().error(ErrorKind::Io, format!("{option} {}: {error}", path.display()));
            // The options that follow the file's name are for the whole job, like those before it.
            part.take_options(&mut words);
            (words, has_read_file) =
                (Vec::from_iter(read.map_err(invalid)?.into_iter().chain(words)).into_iter(), true);
        }
        let program = Vec::from_iter(words.as_slice().iter().take_while(|word| *word != ":").cloned());
        let has_colon = words.nth(program.len()).is_some();
        parts.push(part.parse(program)?);
        if !has_colon {
            return Ok(parts);
        }
    }
}

/// The words of a configuration file, with a colon for each line break between programs.
fn read_configuration(path: &OsStr) -> io::Result<Vec<OsString>> {
    let mut bytes = Vec::new();
    if File::open(path)?.take(LONGEST_FILE + 1).read_to_end(&mut bytes)? as u64 > LONGEST_FILE {
        return Err(io::Error::other(format!("it is over {} MiB, so it is no configuration file", LONGEST_FILE >> 20)));
    }
    let words_of = |line: &str| {
        Vec::from_iter(line.split_whitespace().take_while(|word| !word.starts_with('#')).map(OsString::from))
    };
    let lines =
        Vec::from_iter(rankwise_cvars::decode_text(&bytes).lines().map(words_of).filter(|words| !words.is_empty()));
    let mut words = lines.join(&OsString::from(":"));
    words.dedup_by(|a, b| a == ":" && b == ":");
    if words.is_empty() { Err(io::Error::other("it names no program")) } else { Ok(words) }
}

/// The options of one program.
struct Part<'a> {
    command: &'a Command,
    /// In clap's spelling, in which long options have two dashes.
    normalized: Vec<OsString>,
    /// Each option as clap's messages name it, and as it was typed.
    spellings: Vec<(String, String)>,
}

impl Part<'_> {
    /// Takes the words before the program, but stops at a configuration file, and returns its option and path.
    fn take_options(&mut self, words: &mut Words) -> Option<(String, OsString)> {
        loop {
            let option = words.as_slice().first()?.to_str().filter(|word| word.starts_with('-'))?.to_owned();
            words.next();
            if option == "--" {
                return None;
            }
            let (typed, value) = option.split_once('=').map_or((&*option, None), |(name, value)| (name, Some(value)));
            let name = typed.trim_start_matches('-');
            let is_named = |arg: &&Arg| {
                arg.get_long().into_iter().chain(arg.get_all_aliases().into_iter().flatten()).any(|long| long == name)
                    || arg
                        .get_short()
                        .is_some_and(|short| name.trim_end_matches(|c: char| c.is_ascii_digit()).chars().eq([short]))
            };
            let arg = self.command.get_arguments().find(is_named);
            if arg.is_some_and(|arg| arg.get_id() == "configfile") {
                return Some((typed.to_owned(), value.map(Into::into).or_else(|| words.next()).unwrap_or_default()));
            }
            let is_short = name.chars().skip(1).all(|c| c.is_ascii_digit());
            let dashes = if is_short { "-" } else { "--" };
            self.normalized.push(format!("{dashes}{}", option.trim_start_matches('-')).into());
            self.spellings.push((arg.map_or(format!("{dashes}{name}"), Arg::to_string), typed.to_owned()));
            let has_value = value.is_some() || is_short && name.len() > 1;
            match arg.filter(|_| !has_value).and_then(Arg::get_num_args).map_or(0, |values| values.min_values()) {
                2 => self.normalized.extend(name_and_value(words)),
                count => self.normalized.extend(words.by_ref().take(count)),
            }
        }
    }

    fn parse(self, program: Vec<OsString>) -> Result<Options, clap::Error> {
        Options::try_parse_from(self.normalized.into_iter().chain(["--".into()]).chain(program)).map_err(|mut error| {
            for kind in [ContextKind::InvalidArg, ContextKind::PriorArg] {
                let named = error.get(kind).map(ToString::to_string);
                if let Some((_, typed)) = self.spellings.iter().rfind(|(name, _)| Some(name) == named.as_ref()) {
                    error.insert(kind, ContextValue::String(typed.clone()));
                }
            }
            // The advice to put `--` before an unknown option would run it as the program.
            error.remove(ContextKind::Suggested);
            error
        })
    }
}

/// Takes `NAME VALUE` or `NAME=VALUE`.
fn name_and_value(words: &mut Words) -> Vec<OsString> {
    let Some(first) = words.next() else { return Vec::new() };
    let parts = first.as_bytes().splitn(2, |&byte| byte == b'=');
    parts.map(|part| OsStr::from_bytes(part).to_owned()).chain(words).take(2).collect()
}
