//! GPU buffers, through a stand-in for the CUDA driver.

use tempfile::TempDir;

use crate::support::{OVER_TCP, Program, assert_passes, command, source, stdout};

#[test]
fn device_memory_gives_what_host_memory_gives() {
    let (program, folder) = (Program::build("gpu"), TempDir::new().unwrap());
    let driver = folder.path().join("libcuda.so.1");
    let flags = ["-shared", "-fPIC", "-O1", "-Wall", "-Wextra", "-Werror", "-o"];
    stdout(command("cc").arg(source("cuda")).args(flags).arg(&driver));

    let touched = program.job(1, &[]).arg(&driver).arg("touch").output().unwrap();
    assert!(String::from_utf8_lossy(&touched.stderr).contains("SIGSEGV"), "the stand-in's memory must fault");
    let in_background = &[("MPIR_CVAR_ASYNC_PROGRESS", "1")][..];
    for (ranks, settings, when) in [(3, &[][..], "late"), (2, OVER_TCP, "early"), (2, in_background, "late")] {
        assert_passes(program.job(ranks, settings).arg(&driver).arg(when), ranks);
    }
}
