/* Control variables, handles as integers, and the functions that are not supported. */

#include "check.h"

static void control_variables(void) {
    int count, index, length, provided, bind;
    CHECK(MPI_T_cvar_get_num(&count) == MPI_T_ERR_NOT_INITIALIZED);
    setenv("MPIR_CVAR_BCAST_TREE_KVAL", "5", 1);
    setenv("MPIR_CVAR_DEVICE_COLLECTIVES", "none", 1);
    CHECK(MPI_T_init_thread(MPI_THREAD_SINGLE, &provided) == MPI_SUCCESS && MPI_T_cvar_get_num(&count) == MPI_SUCCESS);

    int matches = 0;
    for (int i = 0; i < count; i++) {
        char name[200];
        union { int number; char text[4096]; } value;
        int room = sizeof name, needed = 0;
        MPI_Datatype type;
        MPI_T_cvar_handle handle;
        MPI_T_cvar_get_info(i, name, &room, NULL, &type, NULL, NULL, &needed, &bind, NULL);
        CHECK(room == (int)strlen(name) + 1 && needed > 1 && bind == MPI_T_BIND_NO_OBJECT);
        CHECK(MPI_T_cvar_get_index(name, &index) == MPI_SUCCESS && index == i);
        CHECK(MPI_T_cvar_handle_alloc(i, NULL, &handle, &length) == MPI_SUCCESS && length <= (int)sizeof value);
        CHECK(MPI_T_cvar_read(handle, &value) == MPI_SUCCESS);
        matches += strcmp(name, "MPIR_CVAR_BCAST_TREE_KVAL") == 0 && type == MPI_INT && value.number == 5;
        matches += strcmp(name, "MPIR_CVAR_DEVICE_COLLECTIVES") == 0 && type == MPI_CHAR && !strcmp(value.text, "none");
        CHECK(MPI_T_cvar_write(handle, &value) == MPI_T_ERR_CVAR_SET_NEVER);
        CHECK(MPI_T_cvar_handle_free(&handle) == MPI_SUCCESS);
        CHECK(MPI_T_cvar_read(handle, &value) == MPI_T_ERR_INVALID_HANDLE);
    }
    CHECK(matches == 2 && MPI_T_cvar_get_index("nothing", &index) == MPI_T_ERR_INVALID_NAME);
    CHECK(MPI_T_finalize() == MPI_SUCCESS && MPI_T_finalize() == MPI_T_ERR_NOT_INITIALIZED);
}

int main(void) {
    control_variables();
    start();

    MPI_Comm comm;
    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    CHECK(MPI_Comm_fromint(MPI_Comm_toint(comm)) == comm && MPI_Type_fromint(MPI_Type_toint(MPI_2INT)) == MPI_2INT);
    CHECK(MPI_File_fromint(MPI_File_toint(MPI_FILE_NULL)) == MPI_FILE_NULL);

    CHECK(MPI_Comm_get_parent(&comm) == MPI_SUCCESS && comm == MPI_COMM_NULL);
    return finish();
}
