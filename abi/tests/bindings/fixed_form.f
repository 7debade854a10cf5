C     A shared library in fixed form, which counts the ranks in place.
      SUBROUTINE COUNT_RANKS(TOTAL)
      IMPLICIT NONE
      INCLUDE 'mpif.h'
      INTEGER TOTAL, CODE
      TOTAL = 1
      CALL MPI_ALLREDUCE(MPI_IN_PLACE, TOTAL, 1, MPI_INTEGER, MPI_SUM,
     &                   MPI_COMM_WORLD, CODE)
      END
