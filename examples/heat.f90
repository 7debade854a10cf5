! Heat flows through a square plate, whose rows are dealt to the ranks. A row is a section with gaps, and goes to a
! neighbour as it is, while the inner rows are computed. The answer is checked against the exact one.
!
!     mpifort -O2 heat.f90 -o heat && mpiexec -n 4 ./heat
program heat
  use mpi_f08
  implicit none
  integer, parameter :: wp = kind(0d0), n = 200, steps = 500
  real(wp), parameter :: angle = acos(-1.0_wp) / (n + 1), rate = 0.2_wp
  real(wp), allocatable, asynchronous :: u(:, :)
  real(wp), allocatable :: start(:, :), next(:, :)
  real(wp) :: error
  type(MPI_Comm) :: line
  type(MPI_Request) :: requests(4)
  integer :: rank, ranks, above, below, first, last, step, i, j

  call MPI_Init()
  call MPI_Comm_size(MPI_COMM_WORLD, ranks)
  if (ranks > n) error stop 'there are more ranks than rows'
  call MPI_Cart_create(MPI_COMM_WORLD, 1, [ranks], [.false.], .true., line)
  call MPI_Comm_rank(line, rank)
  call MPI_Cart_shift(line, 0, 1, above, below)
  first = rank * n / ranks + 1
  last = (rank + 1) * n / ranks

  allocate(u(first - 1:last + 1, 0:n + 1), next(first:last, n), source=0.0_wp)
  start = reshape([((sin(i * angle) * sin(j * angle), i = first, last), j = 1, n)], shape(next))
  u(first:last, 1:n) = start
  do step = 1, steps
    call MPI_Irecv(u(first - 1, 1:n), n, MPI_DOUBLE_PRECISION, above, 0, line, requests(1))
    call MPI_Irecv(u(last + 1, 1:n), n, MPI_DOUBLE_PRECISION, below, 1, line, requests(2))
    call MPI_Isend(u(last, 1:n), n, MPI_DOUBLE_PRECISION, below, 0, line, requests(3))
    call MPI_Isend(u(first, 1:n), n, MPI_DOUBLE_PRECISION, above, 1, line, requests(4))
    call advance(first + 1, last - 1)
    call MPI_Waitall(4, requests, MPI_STATUSES_IGNORE)
    call advance(first, first)
    call advance(last, last)
    u(first:last, 1:n) = next
  end do

  ! The start is an eigenvector of a step, so it only shrinks.
  error = maxval(abs(next - start * (1 - 4 * rate * (1 - cos(angle)))**steps))
  call MPI_Allreduce(MPI_IN_PLACE, error, 1, MPI_DOUBLE_PRECISION, MPI_MAX, line)
  if (error > 1e-12_wp) error stop 'the answer is wrong'
  if (rank == 0) print '(a, i0, a, i0, a, es8.1)', 'took ', steps, ' steps on ', ranks, ' ranks, with an error of ', error
  call MPI_Finalize()

contains

  subroutine advance(a, b)
    integer, intent(in) :: a, b
    next(a:b, :) = (1 - 4 * rate) * u(a:b, 1:n) &
                   + rate * (u(a - 1:b - 1, 1:n) + u(a + 1:b + 1, 1:n) + u(a:b, 0:n - 1) + u(a:b, 2:n + 1))
  end subroutine
end program
