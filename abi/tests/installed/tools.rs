//! The compiler wrappers, the pkg-config files, CMake and Meson, from a copy of the tree in another place.

use std::fs;

use tempfile::TempDir;

use crate::support::{assert_passes, binding_source, command, installed, source, stdout};

fn moved_tree(prefix: &str) -> TempDir {
    let tree = TempDir::with_prefix(prefix).unwrap();
    stdout(command("cp").arg("-a").args(["bin", "include", "lib", "share"].map(installed)).arg(tree.path()));
    tree
}

#[test]
fn mpicc_works_from_any_place() {
    let tree = moved_tree("it's moved ");
    let at = |path| tree.path().join(path);
    let build = |wrapper| {
        let mut build = command(at(wrapper));
        build.arg(source("profiler")).arg("-o").arg(at("program"));
        build
    };
    stdout(&mut build("bin/mpicc"));
    assert_passes(command(at("bin/mpiexec")).args(["-n", "2"]).arg(at("program")), 2);

    let links_to = |folder: &std::path::Path, library_path| {
        let libraries = stdout(command("ldd").arg(at("program")).env("LD_LIBRARY_PATH", library_path));
        assert!(libraries.contains(folder.join("libmpi.so.12").to_str().unwrap()), "{libraries}");
    };
    links_to(&at("lib"), "/nowhere".into());
    links_to(&installed("lib"), installed("lib"));

    // `-show` runs nothing, and prints a command that a shell can run.
    fs::remove_file(at("program")).unwrap();
    let shown = stdout(build("bin/mpicc").arg("-show"));
    assert!(!at("program").exists());
    stdout(command("sh").args(["-c", &shown]));
    assert_passes(&mut command(at("program")), 1);
    assert!(!stdout(build("bin/mpicc").args(["-show", "-c"])).contains("-lmpi"));
    assert!(stdout(build("bin/mpicc").args(["-show", "-mpi-abi"])).contains("-lmpi_abi"));
    assert!(stdout(build("bin/mpicc").arg("-show").env("MPICH_CC", "ccache gcc")).starts_with("ccache gcc "));
}

#[test]
fn mpicxx_builds_cxx_whose_error_handlers_may_throw() {
    let folder = TempDir::new().unwrap();
    let (source, program) = (source("throwing").with_extension("cpp"), folder.path().join("throwing"));
    stdout(command(installed("bin/mpicxx")).args(["-Wall", "-Wpedantic", "-Werror", "-o"]).args([&program, &source]));
    assert_eq!(stdout(&mut command(program)), "caught 2");
}

#[test]
fn pkg_config_works_from_any_place() {
    let tree = moved_tree("moved");
    let query = |words: &[&str]| {
        stdout(command("pkg-config").args(words).env("PKG_CONFIG_PATH", tree.path().join("lib/pkgconfig")))
    };
    assert_eq!(query(&["--modversion", "rankwise"]).trim(), env!("CARGO_PKG_VERSION"));

    for (package, library) in [("mpi", "libmpi.so.12"), ("mpi_abi", "libmpi_abi.so.1")] {
        let (flags, program) = (query(&["--cflags", "--libs", package]), tree.path().join("program"));
        assert!(flags.contains(tree.path().to_str().unwrap()), "{flags}");
        stdout(command("cc").arg(source("environment")).arg("-o").arg(&program).args(flags.split_whitespace()));
        assert!(stdout(command("ldd").arg(&program)).contains(library));
        assert_passes(&mut command(program), 1);
    }
    let mut build = command("gfortran");
    build.arg(binding_source("sections.f90")).args(query(&["--cflags", "--libs", "mpi-fort"]).split_whitespace());
    stdout(build.current_dir(&tree));
    assert_passes(&mut command(tree.path().join("a.out")), 1);
}

#[test]
fn cmake_finds_it() {
    let (tree, project) = (moved_tree("moved"), TempDir::new().unwrap());
    let lists = format!(
        "cmake_minimum_required(VERSION 3.10)\nproject(program C CXX Fortran)\nfind_package(MPI 5.0 REQUIRED)\n\
         add_executable(program {:?})\ntarget_link_libraries(program MPI::MPI_C)\n\
         add_executable(fortran {:?})\ntarget_link_libraries(fortran MPI::MPI_Fortran)\n\
         if(NOT (MPI_Fortran_HAVE_F77_HEADER AND MPI_Fortran_HAVE_F90_MODULE AND MPI_Fortran_HAVE_F08_MODULE))\n\
         message(FATAL_ERROR \"a binding is missing\")\nendif()\n",
        source("environment"),
        binding_source("sections.f90"),
    );
    fs::write(project.path().join("CMakeLists.txt"), lists).unwrap();
    stdout(command("cmake").arg(format!("-DMPI_HOME={}", tree.path().display())).arg(".").current_dir(&project));
    stdout(command("cmake").args(["--build", "."]).current_dir(&project).env_remove("MAKEFLAGS"));
    for program in ["program", "fortran"].map(|name| project.path().join(name)) {
        assert_passes(command(tree.path().join("bin/mpiexec")).args(["-n", "2"]).arg(program), 2);
    }
}

#[test]
fn meson_finds_it() {
    let (tree, project) = (moved_tree("moved"), TempDir::new().unwrap());
    let sources = [("c", source("environment")), ("fortran", binding_source("sections.f90"))];
    let mut build = "project('program', 'c', 'fortran')\n".to_owned();
    for (language, source) in &sources {
        let dependency = format!("dependency('mpi', language: '{language}', method: 'config-tool')");
        build += &format!("executable('{language}', '{}', dependencies: {dependency})\n", source.display());
    }
    fs::write(project.path().join("meson.build"), build).unwrap();
    let path = format!("{}/bin:{}", tree.path().display(), std::env::var("PATH").unwrap());
    stdout(command("meson").args(["setup", "built"]).env("PATH", path).current_dir(&project));
    stdout(command("meson").args(["compile", "-C", "built"]).current_dir(&project));
    for program in sources.map(|(language, _)| project.path().join("built").join(language)) {
        assert!(stdout(command("ldd").arg(&program)).contains(tree.path().to_str().unwrap()));
        assert_passes(command(tree.path().join("bin/mpiexec")).args(["-n", "2"]).arg(program), 2);
    }
}
