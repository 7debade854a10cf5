/* The C half of fortran.F90, which calls these functions by gfortran's convention. */

#include <mpi.h>

static void *attribute(const MPI_Fint *comm, const MPI_Fint *key) {
    void *value;
    int found;
    MPI_Comm_get_attr(MPI_Comm_f2c(*comm), *key, &value, &found);
    if (!found)
        MPI_Abort(MPI_COMM_WORLD, 1);
    return value;
}

void c_reads_aint_(const MPI_Fint *comm, const MPI_Fint *key, MPI_Aint *value) {
    *value = *(MPI_Aint *)attribute(comm, key);
}

void c_reads_int_(const MPI_Fint *comm, const MPI_Fint *key, MPI_Fint *value) { *value = *(int *)attribute(comm, key); }

void c_sets_address_(const MPI_Fint *comm, const MPI_Fint *key, MPI_Aint *address) {
    static int target;
    MPI_Comm_set_attr(MPI_Comm_f2c(*comm), *key, &target);
    *address = (MPI_Aint)&target;
}

static MPI_Aint deleted_value;

static int note_deletion(MPI_Comm comm, int key, void *value, void *state) {
    deleted_value = *(MPI_Aint *)value;
    return MPI_SUCCESS;
}

void c_creates_key_(MPI_Fint *key) { MPI_Comm_create_keyval(MPI_COMM_DUP_FN, note_deletion, key, 0); }

void c_deleted_value_(MPI_Aint *value) { *value = deleted_value; }

/* Counts how many of Fortran's two constants C recognizes. */
void c_compares_ignores_(void *status, void *statuses, MPI_Fint *matches) {
#ifdef USE_MPI_F08
    *matches = (status == MPI_F08_STATUS_IGNORE) + (statuses == MPI_F08_STATUSES_IGNORE);
#else
    *matches = (status == MPI_F_STATUS_IGNORE) + (statuses == MPI_F_STATUSES_IGNORE);
#endif
}
