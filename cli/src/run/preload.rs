//! `-preload`: the libraries that take the place of another MPI's.

use std::env;
use std::error::Error;
use std::ffi::OsString;
use std::process::Command;

use rankwise_launcher::Program;

use super::options::Abi;

/// Puts the installed libraries before whatever else the program preloads.
pub(super) fn add_to(program: &mut Program, abi: Abi) -> Result<(), Box<dyn Error>> {
    let folder = env::current_exe()?.ancestors().nth(2).ok_or("-preload: rankwise is not installed")?.join("lib");
    let is_standard = abi == Abi::Standard || abi == Abi::Auto && is_linked_with_standard_abi(program);
    let names: &[_] = if is_standard { &["libmpi_abi.so.1"] } else { &["libmpi.so.12", "libmpifort.so.12"] };
    if !folder.join(names[0]).is_file() {
        return Err(format!(
            "-preload: {} has no {}; run the rankwise that `make install` has installed",
            folder.display(),
            names[0]
        )
        .into());
    }
    if folder.to_string_lossy().contains([' ', ':']) {
        return Err(format!(
            "-preload: LD_PRELOAD cannot name {}; install Rankwise where the path has no space or colon",
            folder.display()
        )
        .into());
    }
    let ours = names.iter().map(|name| folder.join(name)).filter(|path| path.is_file()).map(OsString::from);
    let given = program.environment.iter().rfind(|(name, _)| name == "LD_PRELOAD").map(|(_, value)| value.clone());
    let libraries = Vec::from_iter(ours.chain(given.or_else(|| env::var_os("LD_PRELOAD")))).join(":".as_ref());
    program.environment.push(("LD_PRELOAD".into(), libraries));
    Ok(())
}

fn is_linked_with_standard_abi(program: &Program) -> bool {
    let mut ldd = Command::new("sh");
    ldd.args(["-c", r#"ldd "$(command -v "$0" || echo "./$0")""#]).arg(&program.path);
    let listed = ldd.current_dir(program.folder.as_deref().unwrap_or(".".as_ref())).output();
    listed.is_ok_and(|listed| String::from_utf8_lossy(&listed.stdout).contains("libmpi_abi.so"))
}
