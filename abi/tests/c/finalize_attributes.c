/* MPI_Finalize deletes the attributes of predefined objects: MPI_COMM_SELF's, MPI_COMM_WORLD's, then the datatypes'. */

#include "check.h"

static char order[8];
static int type_key;

/* An attribute's value is a letter. The library must still work. */
static int note(void *value) {
    CHECK(!QUERY(MPI_Comm_rank, MPI_COMM_SELF) && strlen(order) + 1 < sizeof order);
    strcat(order, value);
    return MPI_SUCCESS;
}

static int delete_from_comm(MPI_Comm comm, int key, void *value, void *state) {
    (void)comm, (void)key, (void)state;
    return note(value);
}

static int delete_from_type(MPI_Datatype type, int key, void *value, void *state) {
    (void)key, (void)state;
    if (type == MPI_DOUBLE_INT)
        MPI_Type_set_attr(MPI_CHAR, type_key, "t");
    return note(value);
}

int main(void) {
    start();
    int comm_key;
    MPI_Datatype of_precision, derived;
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, delete_from_comm, &comm_key, NULL);
    MPI_Type_create_keyval(MPI_TYPE_NULL_COPY_FN, delete_from_type, &type_key, NULL);
    MPI_Type_create_f90_integer(9, &of_precision);
    MPI_Type_contiguous(2, MPI_INT, &derived);
    MPI_Type_set_attr(MPI_INT, type_key, "t");
    MPI_Type_set_attr(MPI_DOUBLE_INT, type_key, "t");
    MPI_Type_set_attr(of_precision, type_key, "t");
    /* As in MPICH, an object that the program could have freed keeps its attributes. */
    MPI_Type_set_attr(derived, type_key, "d");
    MPI_Comm_set_attr(MPI_COMM_WORLD, comm_key, "w");
    MPI_Comm_set_attr(MPI_COMM_SELF, comm_key, "s");
    finish();
    CHECK(strcmp(order, "swtttt") == 0);
    return 0;
}
