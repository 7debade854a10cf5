#if !defined(__GFORTRAN__) && !defined(__flang__)
#error "libmpifort reads the array descriptors of gfortran and flang only"
#endif

module mpi_f08
  use, intrinsic :: iso_c_binding, only: c_char, c_double, c_int, c_ptr
  use mpi_f08_types
  use mpi_f08_compile_constants
  use mpi_f08_callbacks
  implicit none
  private :: c_char, c_double, c_int, c_ptr

  ! The library knows these by their addresses. Their symbols are MPICH's, whatever the compiler.
  integer(c_int), bind(C, name='MPIR_F08_MPI_BOTTOM'), target :: MPI_BOTTOM
  integer(c_int), bind(C, name='MPIR_F08_MPI_IN_PLACE'), target :: MPI_IN_PLACE
  type(MPI_Status), bind(C, name='MPIR_F08_MPI_STATUS_IGNORE_OBJ'), target :: MPI_STATUS_IGNORE
  type(MPI_Status), bind(C, name='MPIR_F08_MPI_STATUSES_IGNORE_OBJ'), target :: MPI_STATUSES_IGNORE(1)
  integer(c_int), bind(C, name='__mpi_f08_link_constants_MOD_mpi_buffer_automatic'), target :: MPI_BUFFER_AUTOMATIC
  integer(c_int), bind(C, name='__mpi_f08_link_constants_MOD_mpi_errcodes_ignore'), target :: MPI_ERRCODES_IGNORE(1)
  integer(c_int), bind(C, name='__mpi_f08_link_constants_MOD_mpi_unweighted'), target :: MPI_UNWEIGHTED(1)
  integer(c_int), bind(C, name='__mpi_f08_link_constants_MOD_mpi_weights_empty'), target :: MPI_WEIGHTS_EMPTY(1)
  character(kind=c_char), bind(C, name='__mpi_f08_link_constants_MOD_mpi_argv_null'), target :: MPI_ARGV_NULL(1)
  character(kind=c_char), bind(C, name='__mpi_f08_link_constants_MOD_mpi_argvs_null'), target :: MPI_ARGVS_NULL(1, 1)

  include 'mpi_f08_interfaces.inc'

  interface MPI_F_sync_reg
    subroutine MPI_F_sync_reg_f08ts(buf)
      type(*), asynchronous :: buf(..)
    end subroutine
  end interface
end module
