! The types that both modules have, and MPI_Sizeof. The names of the modules and of their procedures are part of MPICH's ABI.
module mpi_f08_types
  use, intrinsic :: iso_c_binding, only: c_int
  use, intrinsic :: iso_fortran_env, only: int8, int16, int32, int64, real32, real64
  implicit none
  private :: c_int, int8, int16, int32, int64, real32, real64

  include 'handle_types.inc'
  include 'handle_operators.inc'

  interface MPI_Sizeof
    module procedure MPI_Sizeof_character
    module procedure MPI_Sizeof_logical
    module procedure MPI_Sizeof_logical8
    module procedure MPI_Sizeof_logical16
    module procedure MPI_Sizeof_logical64
    module procedure MPI_Sizeof_xint8
    module procedure MPI_Sizeof_xint16
    module procedure MPI_Sizeof_xint32
    module procedure MPI_Sizeof_xint64
    module procedure MPI_Sizeof_xreal32
    module procedure MPI_Sizeof_xreal64
    module procedure MPI_Sizeof_xcomplex32
    module procedure MPI_Sizeof_xcomplex64
#ifdef __GFC_INT_16__
    module procedure MPI_Sizeof_xint128
#endif
#ifdef __GFC_REAL_10__
    module procedure MPI_Sizeof_xreal80
    module procedure MPI_Sizeof_xcomplex80
#endif
#ifdef __GFC_REAL_16__
    module procedure MPI_Sizeof_xreal128
    module procedure MPI_Sizeof_xcomplex128
#endif
  end interface

contains

  include 'handle_comparisons.inc'

  subroutine MPI_Sizeof_character(x, size, ierror)
    character(*), intent(in) :: x(..)
    include 'sizeof.inc'
  end subroutine
  subroutine MPI_Sizeof_logical(x, size, ierror)
    logical, intent(in) :: x(..)
    include 'sizeof.inc'
  end subroutine
  subroutine MPI_Sizeof_logical8(x, size, ierror)
    logical(1), intent(in) :: x(..)
    include 'sizeof.inc'
  end subroutine
  subroutine MPI_Sizeof_logical16(x, size, ierror)
    logical(2), intent(in) :: x(..)
    include 'sizeof.inc'
  end subroutine
  subroutine MPI_Sizeof_logical64(x, size, ierror)
    logical(8), intent(in) :: x(..)
    include 'sizeof.inc'
  end subroutine
  subroutine MPI_Sizeof_xint8(x, size, ierror)
    integer(int8), intent(in) :: x(..)
    include 'sizeof.inc'
  end subroutine
  subroutine MPI_Sizeof_xint16(x, size, ierror)
    integer(int16), intent(in) :: x(..)
    include 'sizeof.inc'
  end subroutine
  subroutine MPI_Sizeof_xint32(x, size, ierror)
    integer(int32), intent(in) :: x(..)
    include 'sizeof.inc'
  end subroutine
  subroutine MPI_Sizeof_xint64(x, size, ierror)
    integer(int64), intent(in) :: x(..)
    include 'sizeof.inc'
  end subroutine
  subroutine MPI_Sizeof_xreal32(x, size, ierror)
    real(real32), intent(in) :: x(..)
    include 'sizeof.inc'
  end subroutine
  subroutine MPI_Sizeof_xreal64(x, size, ierror)
    real(real64), intent(in) :: x(..)
    include 'sizeof.inc'
  end subroutine
  subroutine MPI_Sizeof_xcomplex32(x, size, ierror)
    complex(real32), intent(in) :: x(..)
    include 'sizeof.inc'
  end subroutine
  subroutine MPI_Sizeof_xcomplex64(x, size, ierror)
    complex(real64), intent(in) :: x(..)
    include 'sizeof.inc'
  end subroutine
#ifdef __GFC_INT_16__
  subroutine MPI_Sizeof_xint128(x, size, ierror)
    integer(16), intent(in) :: x(..)
    include 'sizeof.inc'
  end subroutine
#endif
#ifdef __GFC_REAL_10__
  subroutine MPI_Sizeof_xreal80(x, size, ierror)
    real(10), intent(in) :: x(..)
    include 'sizeof.inc'
  end subroutine
  subroutine MPI_Sizeof_xcomplex80(x, size, ierror)
    complex(10), intent(in) :: x(..)
    include 'sizeof.inc'
  end subroutine
#endif
#ifdef __GFC_REAL_16__
  subroutine MPI_Sizeof_xreal128(x, size, ierror)
    real(16), intent(in) :: x(..)
    include 'sizeof.inc'
  end subroutine
  subroutine MPI_Sizeof_xcomplex128(x, size, ierror)
    complex(16), intent(in) :: x(..)
    include 'sizeof.inc'
  end subroutine
#endif
end module
