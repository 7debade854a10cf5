! A rank other than 0 of printer.c's job, in Fortran.
program printer
    use iso_c_binding
    implicit none
    interface
        integer(c_int) function init(argc, argv) bind(c, name="MPI_Init")
            import
            type(c_ptr), value :: argc, argv
        end function
        integer(c_int) function barrier(comm) bind(c, name="MPI_Barrier")
            import
            integer(c_int), value :: comm
        end function
    end interface
    integer(c_int), parameter :: world = int(z'44000000')

    print '(a)', 'Fortran before'
    if (init(c_null_ptr, c_null_ptr) /= 0) error stop
    print '(a)', 'Fortran after'
    if (barrier(world) /= 0) error stop
    if (barrier(world) /= 0) error stop
end program
