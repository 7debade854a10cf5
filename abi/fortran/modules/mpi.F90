module mpi
  use, intrinsic :: iso_c_binding, only: c_double, c_ptr
  use mpi_f08_types
  implicit none
  private :: c_double, c_ptr

  include 'mpi_constants.inc'
  include 'mpi_interfaces.inc'

  interface
    subroutine MPI_F_sync_reg(buf)
      !GCC$ ATTRIBUTES NO_ARG_CHECK :: buf
      !DEC$ ATTRIBUTES NO_ARG_CHECK :: buf
      !DIR$ IGNORE_TKR buf
      integer :: buf(*)
    end subroutine
  end interface
end module
