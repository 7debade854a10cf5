! The time of an 8-byte allreduce from mpi_f08 and from C, in turns within one job. Link it with latency_peer.c.
program latency
  use mpi_f08
  implicit none
  integer, parameter :: calls = 20000, rounds = 101
  double precision, external :: seconds_in_c
  double precision :: mine, total, began, fortran(rounds), c(rounds)
  integer :: rank, round, i

  call MPI_Init()
  call MPI_Comm_rank(MPI_COMM_WORLD, rank)
  mine = 1
  do round = 1, rounds
    c(round) = seconds_in_c(calls)
    began = MPI_Wtime()
    do i = 1, calls
      call MPI_Allreduce(mine, total, 1, MPI_DOUBLE_PRECISION, MPI_SUM, MPI_COMM_WORLD)
    end do
    fortran(round) = MPI_Wtime() - began
  end do
  if (rank == 0) print '(a, f6.3, a, f6.3, a, f5.2, a)', 'mpi_f08 ', 1e6 * median(fortran) / calls, ' us, C ', &
    1e6 * median(c) / calls, ' us, ', median(fortran / c), 'x'
  call MPI_Finalize()

contains

  double precision function median(values)
    double precision, intent(in) :: values(:)
    median = minval(values, mask=[(2 * count(values <= values(i)) > size(values), i = 1, size(values))])
  end function
end program
