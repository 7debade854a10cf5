! The rest of each specific procedure of MPI_Sizeof, after the declaration of x.
integer, intent(out) :: size
integer, optional, intent(out) :: ierror
size = storage_size(x) / 8
if (present(ierror)) ierror = 0
