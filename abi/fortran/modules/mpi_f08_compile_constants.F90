! gfortran keeps a constant of a derived type in the library, under the name of this module.
module mpi_f08_compile_constants
  use mpi_f08_types
  implicit none

  include 'mpi_f08_constants.inc'
  logical, parameter :: MPI_SUBARRAYS_SUPPORTED = .true., MPI_ASYNC_PROTECTS_NONBLOCKING = .true.
end module
