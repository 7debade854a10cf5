! What the bindings convert: strings, indices, keywords and sizes. Define USE_MPI or USE_MPI_F08.
#ifdef USE_MPI_F08
#define HANDLE(name) type(name)
#define MODULE mpi_f08
#else
#define HANDLE(name) integer
#define MODULE mpi
#endif
program conversions
  use MODULE
  implicit none
  HANDLE(MPI_Info) :: info
  HANDLE(MPI_Request) :: requests(3)
  character(MPI_MAX_OBJECT_NAME) :: name
  character(4) :: short
  integer :: rank, ranks, length, which, indices(3), completed, bytes, code
  complex(kind(0d0)) :: field(2, 2, 2)
  logical :: found

  call MPI_Init(code)
  call MPI_Comm_rank(rank=rank, comm=MPI_COMM_WORLD, ierror=code)
  call MPI_Comm_size(MPI_COMM_WORLD, ranks, code)

  name = 'x'
  call MPI_Comm_set_name(MPI_COMM_SELF, '  my name  ', code)
  call MPI_Comm_get_name(MPI_COMM_SELF, name, length, code)
  if (name /= '  my name' .or. length /= 9) error stop 'a name keeps only its leading blanks'
  call MPI_Info_create(info, code)
  call MPI_Info_set(info, ' key ', '  longer ', code)
  length = len(short)
  call MPI_Info_get_string(info, 'key', length, short, found, code)
  if (.not. found .or. short /= 'long' .or. length /= 6) error stop 'a value is cut, and its length told'
  call MPI_Info_get(info, 'other', len(short), short, found, code)
  if (found .or. short /= 'long') error stop 'a missing key leaves the value alone'

  requests = MPI_REQUEST_NULL
  call MPI_Waitany(count=3, array_of_requests=requests, index=which, status=MPI_STATUS_IGNORE, ierror=code)
  if (which /= MPI_UNDEFINED) error stop 'no request has no index'
  call MPI_Ibarrier(MPI_COMM_SELF, requests(3), code)
  call MPI_Waitany(3, requests, which, MPI_STATUS_IGNORE, code)
  call MPI_Ibarrier(MPI_COMM_SELF, requests(1), code)
  call MPI_Waitsome(3, requests, completed, indices, MPI_STATUSES_IGNORE, code)
  if (which /= 3 .or. completed /= 1 .or. indices(1) /= 1) error stop 'indices count from 1'

  call MPI_Sizeof(field, bytes, code)
  if (bytes /= 16) error stop 'MPI_Sizeof gives the size of an element'
#ifdef WRONG_TYPE
  call MPI_Bcast(field, 8.0, MPI_DOUBLE_COMPLEX, 0, MPI_COMM_WORLD, code)
#endif
  call MPI_Finalize(code)
  print '(a, i0, a, i0, a)', 'rank ', rank, ' of ', ranks, ' passed'
end program
