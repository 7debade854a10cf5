//! C++ and Fortran programs that were built with MPICH, on our libraries alone and through MPICH's own bindings.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use crate::support::{
    OVER_TCP, Program, WRAPPERS, assert_passes, binding_source as source, command, installed, peer, stdout, suite,
};

const RANKS: usize = 3;

/// A release of MPICH, with its compiler wrappers and its C++ and Fortran libraries.
#[derive(Clone, Copy)]
enum Mpich {
    /// The distribution's, which is 4.0 on Debian 12.
    Distribution,
    /// conda-forge's 4.3, which comes with PETSc.
    Conda4,
    /// conda-forge's 5.0.
    Conda5,
}

impl Mpich {
    fn prefix(self) -> Option<PathBuf> {
        match self {
            Self::Distribution => None,
            Self::Conda4 => Some(suite("petsc")),
            Self::Conda5 => Some(suite("mpich-5.0")),
        }
    }

    /// One of its wrappers, around the system's compilers, to run in `folder`.
    fn wrapper(self, name: &str, folder: &Path) -> Command {
        let path = self.prefix().map_or(format!("{name}.mpich").into(), |prefix| prefix.join("bin").join(name));
        let mut wrapper = command(path);
        wrapper.envs([("MPICH_CC", "gcc"), ("MPICH_CXX", "g++"), ("MPICH_FC", "gfortran")]).current_dir(folder);
        wrapper.args(self.prefix().map(|prefix| format!("-Wl,-rpath-link,{}/lib", prefix.display())));
        wrapper
    }

    /// The folders of libraries that its programs can run with, where `None` is the system's.
    fn library_folders(self) -> Vec<Option<PathBuf>> {
        // The peer is a later 5.0. It cannot build the programs, since only gfortran 15 reads its modules.
        let later = matches!(self, Self::Conda5).then(|| Some(peer("mpich/lib")));
        [self.prefix().map(|prefix| prefix.join("lib"))].into_iter().chain(later).collect()
    }

    /// Runs a program with Rankwise put in MPICH's place in each of the manual's ways. The first gives it our
    /// Fortran library, and the second MPICH's.
    fn check(self, program: &Path) {
        for folder in self.library_folders() {
            let library_path = env::join_paths([installed("lib")].into_iter().chain(folder.clone())).unwrap();
            assert_passes_on_rankwise(job(program).env("LD_LIBRARY_PATH", library_path));
            let mut preloaded = job(program);
            preloaded.envs(folder.map(|folder| ("LD_LIBRARY_PATH", folder)));
            assert_passes_on_rankwise(preloaded.env("LD_PRELOAD", installed("lib/libmpi.so.12")));
        }
    }
}

/// Every import must resolve as the program loads, whether or not it is called.
fn job(program: &Path) -> Command {
    let mut job = command(installed("bin/mpiexec"));
    job.args(["-n", &RANKS.to_string()]).arg(program).env("LD_BIND_NOW", "1");
    job
}

/// Each rank ends by printing how `MPI_Get_library_version` begins.
#[track_caller]
fn assert_passes_on_rankwise(job: &mut Command) {
    let output = stdout(job);
    for rank in 0..RANKS {
        assert!(output.contains(&format!("rank {rank} of {RANKS} passed on Rankwise")), "{job:?}:\n{output}");
    }
}

fn fortran(mpich: Mpich, interface: &str) {
    let folder = TempDir::new().unwrap();
    stdout(mpich.wrapper("mpicc", folder.path()).args([interface, "-c"]).arg(source("fortran_peer.c")));
    // Without an interface, gfortran objects when calls pass buffers of different types.
    let flags = [interface, "-fallow-argument-mismatch", "-ffree-line-length-none", "-w", "-o", "program"];
    stdout(mpich.wrapper("mpifort", folder.path()).args(flags).arg(source("fortran.F90")).arg("fortran_peer.o"));
    mpich.check(&folder.path().join("program"));
    needs_only_rankwise(&folder.path().join("program"));
}

/// With our folder alone on its library path, the program runs and gets every MPI library that it names from there.
fn needs_only_rankwise(program: &Path) {
    let (ours, dynamic) = (installed("lib"), stdout(command("readelf").arg("-d").arg(program)));
    let needed =
        dynamic.lines().filter(|line| line.contains("(NEEDED)")).filter_map(|line| line.split(['[', ']']).nth(1));
    let needed = Vec::from_iter(needed.filter(|name| name.starts_with("libmpi")));
    let loaded = stdout(command("ldd").arg(program).env("LD_LIBRARY_PATH", &ours));
    let ours_loaded = |name: &&str| loaded.contains(ours.join(name).to_str().unwrap());
    assert!(needed.len() >= 2 && needed.iter().all(ours_loaded), "{needed:?}: {loaded}");
    assert_passes(job(program).env("LD_LIBRARY_PATH", ours), RANKS);
}

/// Its only tie to the C++ library is that the wrapper links it.
fn cxx_without_bindings(mpich: Mpich) {
    let (folder, source) = (TempDir::new().unwrap(), source("plain.cpp"));
    stdout(mpich.wrapper("mpicxx", folder.path()).args(["-Wl,--no-as-needed", "-o", "program"]).arg(source));
    needs_only_rankwise(&folder.path().join("program"));
}

fn cxx(mpich: Mpich) {
    let folder = TempDir::new().unwrap();
    stdout(mpich.wrapper("mpicxx", folder.path()).args(["-o", "program"]).arg(source("cxx.cpp")));
    mpich.check(&folder.path().join("program"));
}

macro_rules! each_binding {
    ($($module:ident: $mpich:ident,)+) => {$(
        mod $module {
            use super::Mpich;

            #[test]
            fn mpif_h() {
                super::fortran(Mpich::$mpich, "-DUSE_MPIF_H");
            }

            #[test]
            fn use_mpi() {
                super::fortran(Mpich::$mpich, "-DUSE_MPI");
            }

            #[test]
            fn use_mpi_f08() {
                super::fortran(Mpich::$mpich, "-DUSE_MPI_F08");
            }

            #[test]
            fn cxx() {
                super::cxx(Mpich::$mpich);
                super::cxx_without_bindings(Mpich::$mpich);
            }
        }
    )+};
}

each_binding! {
    distribution: Distribution,
    conda_4_3: Conda4,
    conda_5_0: Conda5,
}

#[test]
fn petsc4py_solves_with_mumps() {
    for settings in [&[], OVER_TCP] {
        let mut job = job(&suite("petsc/bin/python"));
        // Python's own modules leave imports unresolved that they never call.
        job.arg(source("petsc_solve.py")).env_remove("LD_BIND_NOW").envs(settings.iter().copied());
        assert_passes_on_rankwise(job.env("OMP_NUM_THREADS", "1").env("LD_PRELOAD", installed("lib/libmpi.so.12")));
    }
}

#[test]
fn extensions_keep_their_state_for_as_long_as_it_is_needed() {
    assert_passes(&mut Program::build("extensions").job(RANKS, &[]), RANKS);
}

#[test]
fn reductions_give_the_fortran_compilers_logicals() {
    let [mpich, standard] = WRAPPERS.map(|wrapper| Program::build_with(wrapper, "logicals"));
    for (program, settings) in [(&mpich, &[][..]), (&mpich, OVER_TCP), (&standard, &[])] {
        assert_passes(&mut program.job(RANKS, settings), RANKS);
    }
}
