//! Rewrites the generated files that are checked in or, given a folder, writes the Fortran bindings' sources there.

use std::path::PathBuf;
use std::{env, fs, io};

fn main() -> io::Result<()> {
    match env::args_os().nth(1).map(PathBuf::from) {
        Some(folder) => {
            rankwise_abi_table::fortran_files().iter().try_for_each(|(name, text)| fs::write(folder.join(name), text))
        }
        None => rankwise_abi_table::published_files()?.iter().try_for_each(|(path, text)| fs::write(path, text)),
    }
}
