//! `rankwise manual`: the man pages and the shells' completions, from the command's definition.

use std::path::Path;
use std::process::ExitCode;
use std::{fs, io};

use clap_complete::Shell;

/// Where each shell looks, under `share`.
const COMPLETIONS: [(Shell, &str); 3] = [
    (Shell::Bash, "bash-completion/completions/rankwise"),
    (Shell::Zsh, "zsh/site-functions/_rankwise"),
    (Shell::Fish, "fish/vendor_completions.d/rankwise.fish"),
];

pub(crate) fn main(command: clap::Command, share: &Path) -> ExitCode {
    write(command, share)
        .inspect_err(|cause| eprintln!("rankwise: cannot write in {}: {cause}", share.display()))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn write(command: clap::Command, share: &Path) -> io::Result<()> {
    let shown = command.get_subcommands().filter(|subcommand| !subcommand.is_hide_set()).cloned();
    let mut command = clap::Command::new("rankwise")
        .about(command.get_about().cloned().unwrap_or_default())
        .version(env!("CARGO_PKG_VERSION"))
        .subcommands(shown);
    let pages = share.join("man/man1");
    fs::create_dir_all(&pages)?;
    clap_mangen::generate_to(command.clone(), &pages)?;
    for name in ["mpiexec.1", "mpirun.1"] {
        fs::write(pages.join(name), ".so man1/rankwise-run.1\n")?;
    }
    for (shell, path) in COMPLETIONS {
        let (path, mut script) = (share.join(path), Vec::new());
        clap_complete::generate(shell, &mut command, "rankwise", &mut script);
        path.parent().map(fs::create_dir_all).transpose()?;
        fs::write(path, script)?;
    }
    Ok(())
}
