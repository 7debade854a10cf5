! A profiler in Fortran wraps the barrier of two bindings, and one in C wraps it too. Link it with profiled_peer.c.
module counts
  integer :: in_fortran = 0
end module

subroutine MPI_Barrier(comm, ierror)
  use counts
  use mpi, only: PMPI_Barrier
  integer :: comm, ierror
  in_fortran = in_fortran + 1
  call PMPI_Barrier(comm, ierror)
end subroutine

subroutine MPI_Barrier_f08(comm, ierror)
  use counts
  use mpi_f08, only: MPI_Comm, PMPI_Barrier
  type(MPI_Comm) :: comm
  integer, optional :: ierror
  in_fortran = in_fortran + 1
  call PMPI_Barrier(comm, ierror)
end subroutine

subroutine through_the_old_module(ranks)
  use mpi
  integer :: ranks, code
  call MPI_Barrier(MPI_COMM_WORLD, code)
  call MPI_Comm_size(MPI_COMM_WORLD, ranks, code)
end subroutine

program profiled
  use counts
  use mpi_f08
  integer :: rank, ranks, barriers_in_c, sizes_in_c
  call MPI_Init()
  call MPI_Barrier(MPI_COMM_WORLD)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank)
  call MPI_Comm_size(MPI_COMM_WORLD, ranks)
  call through_the_old_module(ranks)
  call c_counts(barriers_in_c, sizes_in_c)
  if (in_fortran /= 2 .or. barriers_in_c /= 0 .or. sizes_in_c /= 2) error stop 'a call was not seen exactly once'
  call MPI_Finalize()
  print '(a, i0, a, i0, a)', 'rank ', rank, ' of ', ranks, ' passed'
end program
