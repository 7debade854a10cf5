! Array sections with gaps as buffers of mpi_f08, in every form of call. Each behaves as its contiguous copy would.
program sections
  use mpi_f08
  implicit none
  type :: particle
    real :: position(3)
    integer :: id
  end type
  integer :: rank, ranks, left, right, i
  integer, asynchronous :: sent(10, 8), got(10, 8), wanted(10, 8)
  integer :: lefts(10, 8)

  call MPI_Init()
  call MPI_Comm_rank(MPI_COMM_WORLD, rank)
  call MPI_Comm_size(MPI_COMM_WORLD, ranks)
  left = modulo(rank - 1, ranks)
  right = modulo(rank + 1, ranks)
  sent = data_of(rank)
  lefts = data_of(left)
  call check(MPI_SUBARRAYS_SUPPORTED, 'sections are supported')
  call messages()
  call components()
  call persistent()
  call collectives()
  call one_sided()
  call too_short()
  call freed_receive()
  call MPI_Finalize()
  print '(a, i0, a, i0, a)', 'rank ', rank, ' of ', ranks, ' passed'

contains

  function data_of(owner)
    integer :: owner, data_of(10, 8), place
    data_of = reshape([(1000 * owner + place, place = 1, 80)], [10, 8])
  end function

  subroutine check(holds, what)
    logical :: holds
    character(*) :: what
    if (.not. holds) error stop what
  end subroutine

  subroutine clear()
    got = -1
    wanted = -1
  end subroutine

  subroutine freed_receive()
    type(MPI_Request) :: request
    integer :: code, class
    call MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN)
    call MPI_Irecv(got(1, :), 8, MPI_INTEGER, 0, 0, MPI_COMM_SELF, request)
    call MPI_Request_free(request, code)
    call MPI_Error_class(code, class)
    call check(class == MPI_ERR_REQUEST .and. request /= MPI_REQUEST_NULL, 'a freed receive')
    call MPI_Cancel(request)
    call MPI_Wait(request, MPI_STATUS_IGNORE)
  end subroutine

  subroutine messages()
    type(MPI_Request) :: requests(4)
    type(MPI_Datatype) :: every_other
    call clear()
    call MPI_Type_vector(3, 1, 2, MPI_INTEGER, every_other)
    call MPI_Type_commit(every_other)
    ! Whole and backwards; then in part, with a datatype that has gaps of its own.
    call MPI_Irecv(got(9:1:-2, 2:4), 15, MPI_INTEGER, left, 0, MPI_COMM_WORLD, requests(1))
    call MPI_Irecv(got(2:10:2, 7:8), 10, MPI_INTEGER, left, 1, MPI_COMM_WORLD, requests(2))
    call MPI_Isend(sent(2:6, 1:7:3), 15, MPI_INTEGER, right, 0, MPI_COMM_WORLD, requests(3))
    call MPI_Issend(sent(3, :), 1, every_other, right, 1, MPI_COMM_WORLD, requests(4))
    call MPI_Type_free(every_other)
    call MPI_Waitall(4, requests, MPI_STATUSES_IGNORE)
    wanted(9:1:-2, 2:4) = lefts(2:6, 1:7:3)
    wanted(2:6:2, 7) = lefts(3, 1:5:2)
    call check(all(got == wanted), 'nonblocking messages')

    call MPI_Sendrecv(sent(1, :), 8, MPI_INTEGER, right, 0, got(10, :), 8, MPI_INTEGER, left, 0, MPI_COMM_WORLD, &
                      MPI_STATUS_IGNORE)
    call check(all(got(10, :) == lefts(1, :)), 'a blocking message')
  end subroutine

  ! gfortran passes a copy of such a section, and flang its stride.
  subroutine components()
    type(particle), target :: particles(5)
    integer, pointer, asynchronous :: ids(:)
    particles = [(particle([1, 2, 3], 10 * rank + i), i = 1, 5)]
    ids => particles%id
    call MPI_Bcast(ids, 5, MPI_INTEGER, 0, MPI_COMM_WORLD)
    call MPI_F_sync_reg(particles)
    call check(all(particles%id == [1, 2, 3, 4, 5]) .and. all(particles%position(3) == 3), 'a component')
  end subroutine

  subroutine persistent()
    type(MPI_Request) :: requests(2)
    integer, asynchronous :: changing(2, 8)
    call MPI_Recv_init(got(4, :), 8, MPI_INTEGER, left, 0, MPI_COMM_WORLD, requests(1))
    call MPI_Send_init(changing(2, :), 8_MPI_COUNT_KIND, MPI_INTEGER, right, 0, MPI_COMM_WORLD, requests(2))
    do i = 1, 3
      call clear()
      changing = sent(i:i + 1, :)
      call MPI_Startall(2, requests)
      call MPI_Waitall(2, requests, MPI_STATUSES_IGNORE)
      wanted(4, :) = lefts(i + 1, :)
      call check(all(got == wanted), 'persistent messages')
    end do
    call MPI_Request_free(requests(1))
    call MPI_Request_free(requests(2))
  end subroutine

  ! The two buffers of a call have different strides.
  subroutine collectives()
    type(MPI_Request) :: requests(3)
    type(MPI_Datatype), asynchronous :: types(ranks)
    integer, asynchronous :: ones(ranks), offsets(ranks)
    call clear()
    types = MPI_INTEGER
    ones = 1
    offsets = [(4 * i, i = 0, ranks - 1)]
    call MPI_Iallreduce(sent(1:9:2, 1), got(1, 1:5), 5, MPI_INTEGER, MPI_MAX, MPI_COMM_WORLD, requests(1))
    call MPI_Iallgather(sent(5, 1:2), 2, MPI_INTEGER, got(3:5:2, :), 2, MPI_INTEGER, MPI_COMM_WORLD, requests(2))
    call MPI_Ialltoallw(sent(7, :), ones, offsets, types, got(8, :), ones, offsets, types, MPI_COMM_WORLD, requests(3))
    call MPI_Waitall(3, requests, MPI_STATUSES_IGNORE)
    got(10, :) = 1
    call MPI_Allreduce(MPI_IN_PLACE, got(10, :), 8, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD)
    wanted(1, 1:5) = 1000 * (ranks - 1) + [1, 3, 5, 7, 9]
    wanted(3:5:2, :ranks) = reshape([(1000 * i + [5, 15], i = 0, ranks - 1)], [2, ranks])
    wanted(8, :ranks) = [(1000 * i + 10 * rank + 7, i = 0, ranks - 1)]
    wanted(10, :) = ranks
    call check(all(got == wanted), 'collectives')
  end subroutine

  subroutine one_sided()
    integer, asynchronous :: exposed(8)
    type(MPI_Win) :: win
    call clear()
    call MPI_Win_create(exposed, 32_MPI_ADDRESS_KIND, 4, MPI_INFO_NULL, MPI_COMM_WORLD, win)
    call MPI_Win_fence(0, win)
    call MPI_Put(sent(6, :), 8, MPI_INTEGER, right, 0_MPI_ADDRESS_KIND, 8, MPI_INTEGER, win)
    call MPI_Win_fence(0, win)
    call MPI_Get(got(2, :), 8, MPI_INTEGER, right, 0_MPI_ADDRESS_KIND, 8, MPI_INTEGER, win)
    call MPI_Win_fence(0, win)
    wanted(2, :) = sent(6, :)
    call check(all(got == wanted) .and. all(exposed == lefts(6, :)), 'one-sided operations')
    call MPI_Win_free(win)
  end subroutine

  subroutine too_short()
    type(MPI_Win) :: win
    integer :: code, class
    call MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN)
    call MPI_Send(sent(1, :), 9, MPI_INTEGER, right, 0, MPI_COMM_WORLD, code)
    call MPI_Error_class(code, class)
    call check(class == MPI_ERR_BUFFER, 'a count past the section')
    call MPI_Win_create(got(1, :), 32_MPI_ADDRESS_KIND, 4, MPI_INFO_NULL, MPI_COMM_WORLD, win, code)
    call check(code /= MPI_SUCCESS, 'a window with gaps')
  end subroutine
end program
