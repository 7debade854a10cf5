! MPICH's mpi module has types of its own, whose descriptions its programs import from the library. Ours does not use these.
module mpi_constants
  use, intrinsic :: iso_c_binding, only: c_int
  implicit none

  include 'handle_types.inc'
end module
