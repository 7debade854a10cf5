//! `rankwise run`: the launcher's command line.

use std::ffi::{OsStr, OsString};
use std::num::NonZeroU32;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Args, ValueEnum};
use rankwise_pmi::server::{self, Binding, Job};

/// Start a program as a job of several ranks on this host
#[derive(Args)]
#[command(
    override_usage = "rankwise run [OPTIONS] <PROGRAM> [ARGUMENTS]...",
    after_help = "Long options may have one dash, as with other launchers: -np 4 -bind-to none"
)]
pub(crate) struct Options {
    /// How many ranks to start
    #[arg(short = 'n', long = "np", alias = "n", value_name = "N", default_value = "1")]
    #[arg(allow_negative_numbers = true, value_parser = ranks)]
    ranks: NonZeroU32,
    /// Where ranks may run [default: a core each, or else a hardware thread each, if there are enough]
    #[arg(long, value_name = "PLACE")]
    bind_to: Option<Place>,
    /// Begin each line of output with its rank
    #[arg(short, long, alias = "prepend-rank")]
    label: bool,
    /// Set an environment variable for the ranks; NAME=VALUE works too
    #[arg(long, visible_alias = "genv", num_args = 2, value_names = ["NAME", "VALUE"], allow_hyphen_values = true)]
    env: Vec<OsString>,
    /// The ranks' working folder
    #[arg(long, value_name = "FOLDER")]
    wdir: Option<PathBuf>,
    /// The program to run
    program: OsString,
    /// Its arguments, which it gets as typed
    arguments: Vec<OsString>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Place {
    /// One core each, shared if there are too few
    Core,
    /// Wherever the launcher may run
    None,
}

fn ranks(text: &str) -> Result<NonZeroU32, &'static str> {
    text.parse().map_err(|_| "give a whole number of ranks, 1 or more")
}

pub(crate) fn main(options: Options) -> ExitCode {
    ExitCode::from(server::launch(&Job {
        program: options.program,
        arguments: options.arguments,
        ranks: options.ranks,
        environment: options.env.as_chunks().0.iter().map(|[name, value]| (name.clone(), value.clone())).collect(),
        folder: options.wdir,
        binding: match options.bind_to {
            Some(Place::Core) => Binding::Core,
            Some(Place::None) => Binding::None,
            None => Binding::Auto,
        },
        label: options.label,
    }))
}

/// Turns `mpiexec`'s spelling into clap's: long options get a second dash, and `--` goes before the program.
pub(crate) fn respell(mut words: impl Iterator<Item = OsString>) -> Vec<OsString> {
    let mut command = Options::augment_args(clap::Command::new("run"));
    command.build();
    let mut spelt = Vec::new();
    while let Some(word) = words.next() {
        let Some(option) = word.to_str().filter(|word| word.starts_with('-') && *word != "--") else {
            spelt.push("--".into());
            spelt.extend((word != "--").then_some(word));
            break;
        };
        let name = option.trim_start_matches('-');
        let is_short = name.chars().skip(1).all(|c| c.is_ascii_digit()) || name.starts_with("n=");
        spelt.push(if is_short { option.into() } else { format!("--{name}").into() });

        let is_named = |arg: &&clap::Arg| {
            arg.get_long().into_iter().chain(arg.get_all_aliases().into_iter().flatten()).any(|long| long == name)
        };
        let values = command.get_arguments().find(is_named).and_then(clap::Arg::get_num_args);
        match values.map_or(0, |values| values.min_values()) {
            2 => spelt.extend(name_and_value(&mut words)),
            count => spelt.extend(words.by_ref().take(count)),
        }
    }
    spelt.extend(words);
    spelt
}

/// Takes `NAME VALUE` or `NAME=VALUE`.
fn name_and_value(words: &mut impl Iterator<Item = OsString>) -> Vec<OsString> {
    let Some(first) = words.next() else { return Vec::new() };
    let parts = first.as_bytes().splitn(2, |&byte| byte == b'=');
    parts.map(|part| OsStr::from_bytes(part).to_owned()).chain(words).take(2).collect()
}
