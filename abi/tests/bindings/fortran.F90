! What MPICH's Fortran library needs from the C library beyond the standard: attributes, callbacks, logicals and the
! addresses that stand for constants. Define one of USE_MPIF_H, USE_MPI and USE_MPI_F08. Link it with fortran_peer.c.

#ifdef USE_MPI_F08
#define HANDLE(name) type(name)
#define NUMBER(handle) handle%MPI_VAL
#define A_STATUS type(MPI_Status)
#define FIELD(status, name) status%name
#else
#define HANDLE(name) integer
#define NUMBER(handle) handle
#define A_STATUS integer, dimension(MPI_STATUS_SIZE)
#define FIELD(status, name) status(name)
#endif
#define CHECK(condition) call check(logical(condition), __LINE__)

module checks
  use, intrinsic :: iso_c_binding, only: c_f_pointer, c_ptr
#if defined(USE_MPI_F08)
  use mpi_f08
#elif defined(USE_MPI)
  use mpi
#endif
  implicit none
#ifdef USE_MPIF_H
  include 'mpif.h'
#endif

  integer, parameter :: aint = MPI_ADDRESS_KIND
  ! It does not fit a default INTEGER.
  integer(aint), parameter :: large = -5000000000_aint
  integer :: rank, ranks, ierror

  ! What the callbacks were last given.
  integer :: seen_handle, seen_code, handler_calls = 0, frees = 0
  integer(aint) :: deleted_value = 0
  logical :: cancelled_when_complete(2)
  integer :: cancels = 0

  ! In fortran_peer.c.
  external :: c_reads_aint, c_reads_int, c_sets_address, c_creates_key, c_deleted_value, c_compares_ignores

contains

  subroutine check(holds, line)
    logical :: holds
    integer :: line
    if (.not. holds) then
      print '(a, i0, a, i0)', 'fortran.F90:', line, ': failed on rank ', rank
      error stop 1
    end if
  end subroutine

  subroutine predefined_attributes()
    integer(aint) :: value
    integer :: class
    logical :: found
    call MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_TAG_UB, value, found, ierror)
    CHECK(found .and. value >= 32767 .and. value <= huge(0))
    call MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_HOST, value, found, ierror)
    CHECK(found .and. value == MPI_PROC_NULL)
    call MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_APPNUM, value, found, ierror)
    CHECK(found .and. value == 0)
    call MPI_Add_error_class(class, ierror)
    call MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_LASTUSEDCODE, value, found, ierror)
    CHECK(found .and. value >= class)
  end subroutine

  subroutine copy_from_comm(comm, key, state, value, copy, flag, code)
    HANDLE(MPI_Comm) :: comm
    integer :: key, code
    integer(aint) :: state, value, copy
    logical :: flag
    seen_handle = NUMBER(comm)
    copy = value + state
    flag = value /= 0
    code = MPI_SUCCESS
  end subroutine

  subroutine delete_from_comm(comm, key, value, state, code)
    HANDLE(MPI_Comm) :: comm
    integer :: key, code
    integer(aint) :: value, state
    seen_handle = NUMBER(comm)
    deleted_value = value
    code = MPI_SUCCESS
  end subroutine

  subroutine attributes_of_communicators()
    integer(aint), save :: step = 3
    HANDLE(MPI_Comm) :: comm, copy
    integer :: key, freed
    integer(aint) :: value
    logical :: found
    call MPI_Comm_dup(MPI_COMM_WORLD, comm, ierror)
    call MPI_Comm_create_keyval(copy_from_comm, delete_from_comm, key, step, ierror)
    call MPI_Comm_get_attr(comm, key, value, found, ierror)
    CHECK(.not. found)

    call MPI_Comm_set_attr(comm, key, large, ierror)
    call MPI_Comm_dup(comm, copy, ierror)
    call MPI_Comm_get_attr(copy, key, value, found, ierror)
    CHECK(found .and. value == large + step .and. seen_handle == NUMBER(comm))
    call c_reads_aint(NUMBER(copy), key, value)
    CHECK(value == large + step)
    freed = NUMBER(copy)
    call MPI_Comm_free(copy, ierror)
    CHECK(deleted_value == large + step .and. seen_handle == freed)

    ! The callback declines to copy 0.
    call MPI_Comm_set_attr(comm, key, 0_aint, ierror)
    CHECK(deleted_value == large)
    call MPI_Comm_dup(comm, copy, ierror)
    call MPI_Comm_get_attr(copy, key, value, found, ierror)
    CHECK(.not. found)
    call MPI_Comm_free(copy, ierror)
    call MPI_Comm_free(comm, ierror)
    call MPI_Comm_free_keyval(key, ierror)
  end subroutine

  subroutine attributes_across_languages()
    integer(aint), save :: no_state = 0
    HANDLE(MPI_Comm) :: comm, copy
    integer :: fortran_key, c_key
    integer(aint) :: value, address
    logical :: found
    call MPI_Comm_dup(MPI_COMM_WORLD, comm, ierror)

    ! Fortran and its callbacks see C's pointer as an integer.
    call MPI_Comm_create_keyval(MPI_COMM_DUP_FN, delete_from_comm, fortran_key, no_state, ierror)
    call c_sets_address(NUMBER(comm), fortran_key, address)
    call MPI_Comm_get_attr(comm, fortran_key, value, found, ierror)
    CHECK(found .and. value == address)

    ! C's callbacks see Fortran's integer through a pointer.
    call c_creates_key(c_key)
    call MPI_Comm_set_attr(comm, c_key, large, ierror)
    call MPI_Comm_dup(comm, copy, ierror)
    call MPI_Comm_free(comm, ierror)
    call c_deleted_value(value)
    CHECK(value == large .and. deleted_value == address)
    call MPI_Comm_get_attr(copy, fortran_key, value, found, ierror)
    CHECK(found .and. value == address)
    call MPI_Comm_get_attr(copy, c_key, value, found, ierror)
    CHECK(found .and. value == large)
    call MPI_Comm_free(copy, ierror)
  end subroutine

#ifndef USE_MPI_F08
  subroutine deprecated_attributes()
    integer, save :: no_state = 0
    integer :: key, value, copy
    logical :: found
    call MPI_Attr_get(MPI_COMM_WORLD, MPI_HOST, value, found, ierror)
    CHECK(found .and. value == MPI_PROC_NULL)
    call MPI_Keyval_create(MPI_DUP_FN, MPI_NULL_DELETE_FN, key, no_state, ierror)
    call MPI_Attr_put(MPI_COMM_WORLD, key, -17, ierror)
    call MPI_Comm_dup(MPI_COMM_WORLD, copy, ierror)
    call MPI_Attr_get(copy, key, value, found, ierror)
    CHECK(found .and. value == -17)
    call c_reads_int(copy, key, value)
    CHECK(value == -17)
    call MPI_Comm_free(copy, ierror)
  end subroutine
#endif

  subroutine delete_from_type(datatype, key, value, state, code)
    HANDLE(MPI_Datatype) :: datatype
    integer :: key, code
    integer(aint) :: value, state
    seen_handle = NUMBER(datatype)
    deleted_value = value
    code = MPI_SUCCESS
  end subroutine

  ! It leaves an attribute on MPI_REAL, for MPI_Finalize to delete.
  subroutine attributes_of_datatypes()
    integer(aint), save :: no_state = 0
    HANDLE(MPI_Datatype) :: copy
    integer :: key
    integer(aint) :: value
    logical :: found
    call MPI_Type_create_keyval(MPI_TYPE_DUP_FN, delete_from_type, key, no_state, ierror)
    call MPI_Type_set_attr(MPI_REAL, key, 2 * large, ierror)
    call MPI_Type_dup(MPI_REAL, copy, ierror)
    call MPI_Type_get_attr(copy, key, value, found, ierror)
    CHECK(found .and. value == 2 * large)
    call MPI_Type_free(copy, ierror)
    CHECK(deleted_value == 2 * large)
  end subroutine

  ! Writes the digits of one operand before those of the other, which does not commute.
#ifdef USE_MPI_F08
  subroutine join_digits(input_address, inout_address, count, datatype)
    type(c_ptr), value :: input_address, inout_address
    integer :: count, i
    type(MPI_Datatype) :: datatype
    integer, pointer :: input(:), inout(:)
    call c_f_pointer(input_address, input, [count])
    call c_f_pointer(inout_address, inout, [count])
#else
  subroutine join_digits(input, inout, count, datatype)
    integer :: count, datatype, i
    integer :: input(count), inout(count)
#endif
    CHECK(datatype == MPI_INTEGER)
    do i = 1, count
      inout(i) = input(i) * 10**(int(log10(inout(i) + 0.5)) + 1) + inout(i)
    end do
  end subroutine

  subroutine operations()
    HANDLE(MPI_Op) :: op
    HANDLE(MPI_Request) :: request
    integer :: digits(2), joined(2)
    digits = [rank + 1, 9 - rank]
    call MPI_Op_create(join_digits, .false., op, ierror)
    call MPI_Iallreduce(digits, joined, 2, MPI_INTEGER, op, MPI_COMM_WORLD, request, ierror)
    call MPI_Op_free(op, ierror)
    call MPI_Wait(request, MPI_STATUS_IGNORE, ierror)
    CHECK(all(joined == [123, 987]))
  end subroutine

  subroutine note_error(comm, code)
    HANDLE(MPI_Comm) :: comm
    integer :: code
    seen_handle = NUMBER(comm)
    seen_code = code
    handler_calls = handler_calls + 1
  end subroutine

  subroutine error_handlers()
    HANDLE(MPI_Errhandler) :: handler
    HANDLE(MPI_Comm) :: comm, copy
    integer :: class, nothing(1)
    call MPI_Comm_dup(MPI_COMM_WORLD, comm, ierror)
    call MPI_Comm_create_errhandler(note_error, handler, ierror)
    call MPI_Comm_set_errhandler(comm, handler, ierror)
    call MPI_Errhandler_free(handler, ierror)
    call MPI_Comm_dup(comm, copy, ierror)
    call MPI_Comm_free(comm, ierror)
    call MPI_Send(nothing, 0, MPI_INTEGER, ranks, 0, copy, ierror)
    call MPI_Error_class(seen_code, class, ierror)
    CHECK(handler_calls == 1 .and. seen_handle == NUMBER(copy) .and. class == MPI_ERR_RANK)
    call MPI_Comm_free(copy, ierror)
  end subroutine

  subroutine query_request(state, status, code)
    integer(aint) :: state
    A_STATUS :: status
    integer :: code
    FIELD(status, MPI_SOURCE) = 2
    FIELD(status, MPI_TAG) = int(state)
    call MPI_Status_set_cancelled(status, .false., code)
    call MPI_Status_set_elements(status, MPI_INTEGER, 5, code)
  end subroutine

  subroutine free_request(state, code)
    integer(aint) :: state
    integer :: code
    frees = frees + 1
    code = merge(MPI_SUCCESS, MPI_ERR_OTHER, state == 41)
  end subroutine

  subroutine cancel_request(state, is_complete, code)
    integer(aint) :: state
    logical :: is_complete
    integer :: code
    cancels = cancels + 1
    cancelled_when_complete(cancels) = is_complete
    code = MPI_SUCCESS
  end subroutine

  subroutine generalized_requests()
    integer(aint), save :: good_state = 41, bad_state = 42
    HANDLE(MPI_Request) :: request
    A_STATUS :: status
    integer :: count, code
    call MPI_Grequest_start(query_request, free_request, cancel_request, good_state, request, ierror)
    call MPI_Cancel(request, ierror)
    call MPI_Grequest_complete(request, ierror)
    call MPI_Cancel(request, ierror)
    CHECK(cancels == 2 .and. cancelled_when_complete(2) .and. .not. cancelled_when_complete(1))
    call MPI_Wait(request, status, ierror)
    call MPI_Get_count(status, MPI_INTEGER, count, ierror)
    CHECK(FIELD(status, MPI_SOURCE) == 2 .and. FIELD(status, MPI_TAG) == 41 .and. count == 5 .and. frees == 1)

    ! The code that a callback stores is that of the call.
    call MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN, ierror)
    call MPI_Grequest_start(query_request, free_request, cancel_request, bad_state, request, ierror)
    call MPI_Grequest_complete(request, ierror)
    call MPI_Wait(request, MPI_STATUS_IGNORE, code)
    CHECK(code /= MPI_SUCCESS .and. frees == 2)
    call MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_ARE_FATAL, ierror)
  end subroutine

  ! Whether the bits are the same, which .EQV. need not test.
  logical function are_same(left, right)
    logical :: left(:), right(:)
    are_same = all(transfer(left, [0]) == transfer(right, [0]))
  end function

  subroutine logicals()
    logical :: mine(4), reduced(4)
    call MPI_Initialized(reduced(1), ierror)
    call MPI_Finalized(reduced(2), ierror)
    CHECK(are_same(reduced(1:2), [.true., .false.]))
    mine = [.true., .false., rank == 1, rank /= 1]
    call MPI_Allreduce(mine, reduced, 4, MPI_LOGICAL, MPI_LAND, MPI_COMM_WORLD, ierror)
    CHECK(are_same(reduced, [.true., .false., .false., .false.]))
    call MPI_Allreduce(mine, reduced, 4, MPI_LOGICAL, MPI_LOR, MPI_COMM_WORLD, ierror)
    CHECK(are_same(reduced, [.true., .false., .true., .true.]))
    call MPI_Allreduce(MPI_IN_PLACE, mine, 4, MPI_LOGICAL, MPI_LXOR, MPI_COMM_WORLD, ierror)
    CHECK(are_same(mine, [.true., .false., .true., .false.]))
  end subroutine

  subroutine special_addresses()
    HANDLE(MPI_Request) :: requests(2)
    HANDLE(MPI_Comm) :: ring
    integer :: sent(1), received(1)
    integer :: before(1), after(1), sources, destinations, matches
    logical :: is_weighted
    before = modulo(rank - 1, ranks)
    after = modulo(rank + 1, ranks)
    sent = rank
    call MPI_Irecv(received, 1, MPI_INTEGER, before(1), 7, MPI_COMM_WORLD, requests(1), ierror)
    call MPI_Isend(sent, 1, MPI_INTEGER, after(1), 7, MPI_COMM_WORLD, requests(2), ierror)
    call MPI_Waitall(2, requests, MPI_STATUSES_IGNORE, ierror)
    CHECK(received(1) == before(1))
    call c_compares_ignores(MPI_STATUS_IGNORE, MPI_STATUSES_IGNORE, matches)
    CHECK(matches == 2)

    call MPI_Dist_graph_create_adjacent(MPI_COMM_WORLD, 1, before, MPI_UNWEIGHTED, 1, after, MPI_UNWEIGHTED, &
                                        MPI_INFO_NULL, .false., ring, ierror)
    call MPI_Dist_graph_neighbors_count(ring, sources, destinations, is_weighted, ierror)
    CHECK(sources == 1 .and. destinations == 1 .and. .not. is_weighted)
    call MPI_Comm_free(ring, ierror)
  end subroutine
end module

program main
  use checks
  implicit none
  character(MPI_MAX_LIBRARY_VERSION_STRING) :: library
  integer :: length

  call MPI_Init(ierror)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, ierror)
  call MPI_Comm_size(MPI_COMM_WORLD, ranks, ierror)
  call MPI_Get_library_version(library, length, ierror)
  CHECK(ranks == 3)

  call predefined_attributes()
  call attributes_of_communicators()
  call attributes_across_languages()
#ifndef USE_MPI_F08
  call deprecated_attributes()
#endif
  call attributes_of_datatypes()
  call operations()
  call error_handlers()
  call generalized_requests()
  call logicals()
  call special_addresses()

  call MPI_Finalize(ierror)
  CHECK(deleted_value == 2 * large .and. seen_handle == NUMBER(MPI_REAL))
  print '(a, i0, a, i0, 2a)', 'rank ', rank, ' of ', ranks, ' passed on ', library(1:8)
end program
