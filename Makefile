# make            build the command and the C libraries; PROFILE=dev builds and installs them for debugging,
#                 and FEATURES=memchecker turns on features of the rankwise-core crate
# make demo       run checked collectives on 4 ranks over libfabric's tcp provider
# make test       lint, then run every suite, the long ones as a seeded sample. It names the suites that this machine
#                 cannot run, such as those that need micromamba; with CI=true it fails instead
# make test-full  the same with the long suites whole
# make lint       formatting and lints alone
# make deb        build a Debian package in the target folder
# make wheel      build a Python wheel there, with which mpi4py needs no other MPI
# make install    install under PREFIX, or DESTDIR/PREFIX; the result can be moved. The Fortran bindings are built with
#                 FC, which is gfortran by default, and are left out if there is no such compiler

PREFIX ?= /usr/local
CARGO_TARGET_DIR ?= target
PROFILE ?= release
ifeq ($(origin FC),default)
FC = gfortran
endif

# Quotes hide a tilde from the shell, so it is expanded here.
root = $(DESTDIR)$(if $(filter ~/%,$(firstword $(PREFIX))),$(HOME)$(PREFIX:~%=%),$(PREFIX))
target := $(shell readlink -m "$(CARGO_TARGET_DIR)")
release := $(target)/release
built := $(target)/$(PROFILE:dev=debug)
stage := $(target)/stage
has_fortran := $(shell $(FC) --version >/dev/null 2>&1 && echo yes)
cache := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/rankwise

# Where rustup puts cargo, for a shell that has not been restarted since.
export PATH := $(PATH):$(or $(CARGO_HOME),$(HOME)/.cargo)/bin

.PHONY: build demo test test-full lint install deb wheel

build:
	cargo build --locked --profile $(PROFILE) -p rankwise-cli -p rankwise-abi-mpich -p rankwise-abi-standard \
		$(if $(has_fortran),-p rankwise-abi-fortran -p rankwise-abi-table) $(FEATURES:%=--features rankwise-core/%)
	abi/cxx/build-libraries "$(built)"
ifdef has_fortran
	abi/fortran/build-library "$(built)" $(FC)
endif

demo: export PATH := $(release):$(PATH)
demo:
	ci/setup demo
	cargo build --locked --release -p rankwise-cli
	FI_TCP_IFACE=lo FI_PROVIDER=tcp MPIR_CVAR_NOLOCAL=1 rankwise run -n 4 rankwise bench

test:
	ci/setup test
	ci/lint
	rm -rf "$(stage)"
	$(MAKE) install PREFIX="$(stage)" DESTDIR=
	RANKWISE_TEST_PREFIX="$(stage)" RANKWISE_TEST_PEERS="$(cache)/peers" RANKWISE_TEST_SUITES="$(cache)/suites" \
		ci/run-tests
	ci/check-packages "$(stage)"
	ci/check-bindings --if-possible

test-full: export RANKWISE_TEST_FULL = 1
test-full: test

lint:
	ci/setup lint
	ci/lint

# Under sudo, cargo is usually out of reach: `make && sudo make install` installs what the user built.
install:
	@if [ -z "$$SUDO_USER" ] || command -v cargo >/dev/null; then $(MAKE) --no-print-directory build; fi
	install -D -t "$(root)/bin" "$(built)/rankwise" abi/bin/mpicc
	ln -sf rankwise "$(root)/bin/mpiexec"
	ln -sf rankwise "$(root)/bin/mpirun"
	for name in mpicxx mpic++ mpicc_abi mpicxx_abi; do ln -sf mpicc "$(root)/bin/$$name"; done
	install -D "$(built)/libmpi.so" "$(root)/lib/libmpi.so.12"
	ln -sf libmpi.so.12 "$(root)/lib/libmpi.so"
	ln -sf libmpi.so.12 "$(root)/lib/libmpich.so.12"
	install "$(built)/libmpi_abi.so" "$(root)/lib/libmpi_abi.so.1"
	ln -sf libmpi_abi.so.1 "$(root)/lib/libmpi_abi.so"
	install -D -m 644 -t "$(root)/include" abi/include/*.h
	install -D -m 644 -t "$(root)/lib/pkgconfig" abi/pkgconfig/*.pc
	install -t "$(root)/lib" "$(built)/libmpicxx.so.12" "$(built)/libmpichcxx.so.12"
	"$(built)/rankwise" manual "$(root)/share"
	install -D -m 644 abi/modulefile "$(root)/share/modulefiles/rankwise"
ifdef has_fortran
	for name in mpifort mpif90 mpif77; do ln -sf mpicc "$(root)/bin/$$name"; done
	install -t "$(root)/lib" "$(built)/fortran/libmpifort.so.12"
	ln -sf libmpifort.so.12 "$(root)/lib/libmpifort.so"
	ln -sf libmpifort.so.12 "$(root)/lib/libmpichfort.so.12"
	install -m 644 -t "$(root)/include" "$(built)/fortran/sources/mpif.h"
	install -D -m 644 -t "$(root)/include" "$(built)"/fortran/modules/*.mod
	install -D -m 644 -t "$(root)/share/rankwise/fortran" "$(built)"/fortran/sources/*.F90 "$(built)"/fortran/sources/*.inc \
		"$(built)/fortran/sources/compiler"
	install -t "$(root)/share/rankwise/fortran" "$(built)/fortran/sources/compile"
	install -m 644 -t "$(root)/lib/pkgconfig" abi/fortran/pkgconfig/*.pc
else
	@echo "make: the Fortran bindings are left out, since \`$(FC)\` does not run; install gfortran, or set FC" >&2
endif

deb:
	ci/setup deb
	rm -rf "$(target)/package"
	$(MAKE) install PREFIX="$(target)/package" DESTDIR=
	ci/deb "$(target)/package" "$(target)"

wheel:
	rm -rf "$(target)/package"
	$(MAKE) install PREFIX="$(target)/package" DESTDIR=
	ci/wheel "$(target)/package" "$(target)"
