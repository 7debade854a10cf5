//! Whole applications that were built for MPICH, unchanged. Their inputs are in `tests/applications`.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use tempfile::TempDir;

use crate::support::{OVER_TCP, TWO_HOSTS, assert_passes, command, installed, stdout, suite};

const EVERY_WAY: [&[(&str, &str)]; 3] = [&[], OVER_TCP, TWO_HOSTS];

fn input(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/applications").join(name)
}

fn job(ranks: usize, program: &Path, settings: &[(&str, &str)], folder: &TempDir) -> Command {
    let mut job = command(installed("bin/mpiexec"));
    job.args(["-n", &ranks.to_string()]).arg(program).envs(settings.iter().copied());
    job.env("OMP_NUM_THREADS", "1").current_dir(folder);
    job
}

fn debian_libraries() -> PathBuf {
    suite(&format!("nwchem/usr/lib/{}-linux-gnu", env::consts::ARCH))
}

/// The library path with which one of Debian's programs gets Rankwise for `libmpich.so.12`.
fn library_path_for(program: &Path) -> OsString {
    let path = env::join_paths([installed("lib"), debian_libraries()]).unwrap();
    let libraries = stdout(command("ldd").arg(program).env("LD_LIBRARY_PATH", &path));
    assert!(libraries.contains(installed("lib/libmpich.so.12").to_str().unwrap()), "{libraries}");
    path
}

/// The number that follows `label` in `output`.
#[track_caller]
fn figure_after(label: &str, output: &str) -> f64 {
    let (_, rest) = output.rsplit_once(label).unwrap_or_else(|| panic!("there is no {label:?} in:\n{output}"));
    rest.split_whitespace().next().unwrap().parse().unwrap()
}

#[test]
#[ignore = "`make test-full` runs it"]
fn nwchem_gives_the_scf_energy_of_h2() {
    let program = suite("nwchem/usr/bin/nwchem.mpich");
    for settings in EVERY_WAY {
        let folder = TempDir::new().unwrap();
        let mut job = job(3, &program, settings, &folder);
        job.env("NWCHEM_BASIS_LIBRARY", suite("nwchem/usr/share/nwchem/libraries/"));
        let output = stdout(job.arg(input("h2.nw")).env("LD_LIBRARY_PATH", library_path_for(&program)));
        // The textbook value for STO-3G at 1.4 bohr is -1.1167 hartree.
        assert!((figure_after("Total SCF energy =", &output) + 1.116_714).abs() < 1e-5, "{output}");
        assert_eq!(figure_after("nproc           =", &output), 3.0);
    }
}

#[test]
#[ignore = "`make test-full` runs it"]
fn opencoarrays_runs_a_coarray_program() {
    let folder = TempDir::new().unwrap();
    let (program, library) = (folder.path().join("coarrays"), debian_libraries().join("libcaf_mpich.so.3"));
    stdout(command("gfortran").arg("-fcoarray=lib").args([input("coarrays.f90"), library]).arg("-o").arg(&program));
    for settings in EVERY_WAY {
        assert_passes(job(3, &program, settings, &folder).env("LD_LIBRARY_PATH", library_path_for(&program)), 3);
    }
}

#[test]
#[ignore = "`make test-full` runs it"]
fn adios2_writes_and_reads_a_file() {
    for settings in EVERY_WAY {
        let folder = TempDir::new().unwrap();
        let mut job = job(3, &suite("adios2/bin/python"), settings, &folder);
        assert_passes(job.arg(input("adios2_array.py")).env("LD_PRELOAD", installed("lib/libmpi.so.12")), 3);
    }
}

#[test]
#[ignore = "`make test-full` runs it"]
fn hdf5_and_netcdf_files_from_three_ranks_are_read_on_two_and_serially() {
    let (python, script) = (suite("hdf5/bin/python"), input("parallel_files.py"));
    for settings in EVERY_WAY {
        let folder = TempDir::new().unwrap();
        for (ranks, step) in [(3, "write"), (2, "read")] {
            let mut job = job(ranks, &python, settings, &folder);
            assert_passes(job.arg(&script).arg(step).env("LD_PRELOAD", installed("lib/libmpi.so.12")), ranks);
        }
        assert_passes(command(&python).arg(&script).arg("check").current_dir(&folder), 1);
    }
}

/// It carries an `RPATH`, so both our libraries are preloaded.
#[test]
#[ignore = "`make test-full` runs it"]
fn abinit_gives_mpichs_total_energy() {
    let energy = |launcher: PathBuf, settings: &[(&str, &str)], preloaded: &[PathBuf]| {
        let (folder, mut job) = (TempDir::new().unwrap(), command(launcher));
        for name in ["h2.abi", "h.hgh"] {
            fs::copy(input(name), folder.path().join(name)).unwrap();
        }
        job.args(["-n", "2"]).arg(suite("abinit/bin/abinit")).arg("h2.abi").envs(settings.iter().copied());
        job.env("OMP_NUM_THREADS", "1").env("LD_PRELOAD", env::join_paths(preloaded).unwrap());
        stdout(job.current_dir(&folder));
        figure_after(" etotal ", &fs::read_to_string(folder.path().join("h2.abo")).unwrap())
    };
    let (ours, mpichs) =
        (["lib/libmpifort.so.12", "lib/libmpi.so.12"].map(installed), energy(suite("abinit/bin/mpiexec"), &[], &[]));
    for settings in [&[], OVER_TCP] {
        let energy = energy(installed("bin/mpiexec"), settings, &ours);
        assert!((energy - mpichs).abs() < 1e-9 && (-1.2..-1.0).contains(&energy), "{energy} against {mpichs}");
    }
}
