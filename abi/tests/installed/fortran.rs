//! Our own Fortran bindings. `mpich_libraries` runs programs that were built with MPICH's on them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use regex::Regex;
use tempfile::TempDir;

use crate::support::{OVER_TCP, assert_passes, binding_source as source, command, installed, peer, stdout, suite};

const RANKS: usize = 3;
const BINDINGS: [&str; 3] = ["-DUSE_MPIF_H", "-DUSE_MPI", "-DUSE_MPI_F08"];

/// A folder in which our wrappers build a program, with the default Fortran compiler or another.
struct Build(TempDir, Option<PathBuf>);

impl Build {
    fn new() -> Self {
        Self(TempDir::new().unwrap(), None)
    }

    fn wrapper(&self, name: &str) -> Command {
        let mut wrapper = command(installed("bin").join(name));
        wrapper
            .current_dir(&self.0)
            .env("XDG_CACHE_HOME", self.0.path())
            .envs(self.1.iter().map(|it| ("MPICH_FC", it)));
        wrapper
    }

    fn job(&self) -> Command {
        let mut job = command(installed("bin/mpiexec"));
        job.args(["-n", &RANKS.to_string(), "./a.out"]).current_dir(&self.0).env("LD_BIND_NOW", "1");
        job
    }

    fn passes(&self, name: &str, flags: &[&str]) {
        stdout(self.wrapper("mpifort").arg("-O2").arg(source(name)).args(flags));
        assert_passes(&mut self.job(), RANKS);
    }

    fn callbacks_work(&self, long_lines: &[&str]) {
        for binding in BINDINGS {
            stdout(self.wrapper("mpicc").args([binding, "-c"]).arg(source("fortran_peer.c")));
            self.passes("fortran.F90", &[&[binding, "fortran_peer.o"], long_lines].concat());
        }
    }
}

#[test]
fn callbacks_attributes_and_sentinels_work_in_each_binding() {
    Build::new().callbacks_work(&["-ffree-line-length-none"]);
}

#[test]
fn sections_with_gaps_work_in_every_form() {
    let build = Build::new();
    build.passes("sections.f90", &[]);
    assert_passes(build.job().envs(OVER_TCP.iter().copied()), RANKS);
}

#[test]
fn the_modules_convert_strings_and_indices_and_check_types() {
    for module in &BINDINGS[1..] {
        let build = Build::new();
        build.passes("conversions.F90", &[module]);
        let wrong =
            build.wrapper("mpif90").args([module, "-DWRONG_TYPE"]).arg(source("conversions.F90")).output().unwrap();
        let stderr = String::from_utf8_lossy(&wrong.stderr);
        assert!(!wrong.status.success() && stderr.contains("MPI_Bcast"), "{module}: {stderr}");
    }
}

#[test]
fn a_profiler_in_either_language_sees_a_call_once() {
    let build = Build::new();
    stdout(build.wrapper("mpicc").arg("-c").arg(source("profiled_peer.c")));
    build.passes("profiled.f90", &["profiled_peer.o"]);
}

#[test]
fn libraries_that_are_loaded_apart_agree_on_the_sentinels() {
    let (build, libraries) = (Build::new(), ["./one.so", "./other.so"]);
    for library in libraries {
        stdout(build.wrapper("mpif77").args(["-shared", "-fPIC", "-o", library]).arg(source("fixed_form.f")));
    }
    stdout(build.wrapper("mpicc").arg(source("plugins.c")).arg("-ldl"));
    assert_passes(build.job().args(libraries), RANKS);
}

#[test]
#[ignore = "`make test-full` runs it"]
fn other_compilers_get_modules_of_their_own() {
    for (compiler, long_lines) in
        [(suite("gfortran/bin/gfortran"), &["-ffree-line-length-none"][..]), ("flang-22".into(), &[])]
    {
        let build = Build(TempDir::new().unwrap(), Some(compiler));
        build.callbacks_work(long_lines);
        build.passes("sections.f90", &[]);
        BINDINGS[1..].iter().for_each(|module| build.passes("conversions.F90", &[module]));
        assert_eq!(fs::read_dir(build.0.path().join("rankwise/fortran")).unwrap().count(), 1);
    }
}

#[test]
fn without_a_compiler_the_bindings_are_left_out() {
    let mut make = command("make");
    make.args(["-n", "install", "FC=no-such-compiler"]).current_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join(".."));
    let commands = stdout(make.env_remove("MAKEFLAGS"));
    assert!(commands.contains("libmpi.so.12") && commands.contains("Fortran bindings are left out"), "{commands}");
    assert!(!commands.contains("libmpifort") && !commands.contains("abi/fortran"), "{commands}");
}

/// A program prints each constant of MPICH's `mpif.h`, as both libraries' wrappers build it.
#[test]
fn the_constants_of_each_binding_are_mpichs() {
    let header = fs::read_to_string(suite("mpich-5.0/include/mpif.h")).unwrap();
    let names = Regex::new(r"PARAMETER ?\((\w+)=").unwrap();
    let names = Vec::from_iter(names.captures_iter(&header).map(|found| found[1].to_owned()));
    assert!(names.len() > 250, "{names:?}");
    let lines: String = names.iter().map(|name| format!("print *, '{name}', transfer({name}, 0)\n")).collect();
    let printed = |wrapper: PathBuf, opening: &str| {
        let folder = TempDir::new().unwrap();
        fs::write(folder.path().join("list.f90"), format!("{opening}\n{lines}end\n")).unwrap();
        let flags = ["list.f90", "-w", "-Wl,--as-needed", "-Wl,--allow-shlib-undefined"];
        stdout(command(wrapper).args(flags).env("MPICH_FC", "gfortran").current_dir(&folder));
        stdout(&mut command(folder.path().join("a.out")))
    };
    let mpich = printed(suite("mpich-5.0/bin/mpifort"), "implicit none\ninclude 'mpif.h'");
    for opening in ["implicit none\ninclude 'mpif.h'", "use mpi\nimplicit none", "use mpi_f08\nimplicit none"] {
        let ours = printed(installed("bin/mpifort"), opening);
        let is_f08s_own =
            |line: &str| opening.contains("f08") && (line.contains("SUBARRAYS") || line.contains("ASYNC"));
        let differing =
            Vec::from_iter(ours.lines().zip(mpich.lines()).filter(|(ours, its)| ours != its && !is_f08s_own(ours)));
        assert!(differing.is_empty() && ours.lines().count() == names.len(), "{opening}: {differing:?}");
    }
}

/// Each symbol that a library defines, with its size if it is data.
fn symbols(library: &Path) -> BTreeMap<String, Option<String>> {
    let listing = stdout(command("nm").args(["-DP", "--defined-only"]).arg(library));
    let symbol = |line: &str| {
        let words = Vec::from_iter(line.split(' '));
        (words[0].to_owned(), (!["T", "W"].contains(&words[1])).then(|| words[3].to_owned()))
    };
    listing.lines().map(symbol).collect()
}

#[test]
fn the_library_has_all_of_mpichs() {
    let left_out = [
        // What only MPICH's library itself uses.
        r"^_(init|fini)$|_cdesc$|^cdesc_|^MPI[IR]_[A-Z][a-z]|^MPI[IR]_[a-z]|^MPIR_[FC]_|^MPI_F_|mpirinitc|mpi_c_interface",
        r"_MOD_.*(_c2f|_f2c|_c2f08|_f082c|_assign_.*)$",
        // C's, which `libmpi.so.12` has.
        r"^P?MPI_Status_[cf]",
        // Extensions that take C's callbacks or structures, and names from before the standard had them.
        r"(?i-u:^p?mpix[a-z_]*(_x|_iov|_iov_len|_is_complete|grequest_[a-z_]*|async_[a-z_]*)(_f08)?_*$)|mpir?_delete_error",
    ];
    let (left_out, ours) = (Regex::new(&left_out.join("|")).unwrap(), symbols(&installed("lib/libmpifort.so.12")));
    let debian = PathBuf::from(format!("/usr/lib/{}-linux-gnu/libmpichfort.so.12", env::consts::ARCH));
    for library in [debian, suite("petsc/lib/libmpifort.so.12"), peer("mpich/lib/libmpifort.so.12")] {
        let wanted = Vec::from_iter(symbols(&library).into_iter().filter(|(name, _)| !left_out.is_match(name)));
        let missing = Vec::from_iter(wanted.iter().filter(|(name, size)| ours.get(name) != Some(size)));
        assert!(wanted.len() > 3000 && missing.is_empty(), "{}: {missing:?}", library.display());
    }
}
