/* Attributes, info objects, names, and the program's own error handlers and codes. */

#include <stdint.h>

#include "check.h"

static char order[16];
static int refusal;

static int add_one(MPI_Comm comm, int key, void *state, void *value, void *copy, int *flag) {
    CHECK(QUERY(MPI_Comm_size, comm) > 0 && key != MPI_KEYVAL_INVALID && state == order);
    *(char **)copy = (char *)value + 1;
    *flag = 1;
    return refusal;
}

static int note(MPI_Comm comm, int key, void *value, void *state) {
    /* Even at MPI_Finalize, a callback may still communicate. */
    CHECK(MPI_Barrier(comm) == MPI_SUCCESS && key != MPI_KEYVAL_INVALID);
    strncat(state, value, refusal ? 0 : 1);
    return refusal;
}

static int count_deletion(MPI_Datatype type, int key, void *value, void *state) {
    *(int *)state += QUERY(MPI_Type_size, type) == 8 && key != MPI_KEYVAL_INVALID && value == order;
    return MPI_SUCCESS;
}

static void communicator_attributes(void) {
    MPI_Comm comm, copy;
    int copied, shared, dropped, *number;
    char *value;
    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    MPI_Comm_create_keyval(add_one, note, &copied, order);
    MPI_Comm_create_keyval(MPI_COMM_DUP_FN, note, &shared, order);
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, MPI_COMM_NULL_DELETE_FN, &dropped, NULL);
    MPI_Comm_set_attr(comm, copied, "z");
    MPI_Comm_set_attr(comm, copied, "ab");
    MPI_Comm_set_attr(comm, shared, "c");
    MPI_Comm_set_attr(comm, dropped, "d");
    MPI_Comm_dup(comm, &copy);
    CHECK(QUERY(MPI_Comm_get_attr, copy, copied, &value) && *value == 'b');
    CHECK(!QUERY(MPI_Comm_get_attr, copy, dropped, &value));
    MPI_Comm_free(&copy);
    CHECK(strcmp(order, "zcb") == 0);

    MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
    refusal = MPI_ERR_QUOTA;
    CHECK(MPI_Comm_dup(comm, &copy) == refusal && copy == MPI_COMM_NULL);
    CHECK(MPI_Comm_delete_attr(comm, shared) == refusal && QUERY(MPI_Comm_get_attr, comm, shared, &value));
    refusal = MPI_SUCCESS;
    FAILS(MPI_ERR_KEYVAL, MPI_Comm_set_attr(comm, MPI_TAG_UB, NULL));
    CHECK(QUERY(MPI_Comm_get_attr, comm, MPI_APPNUM, &number) && *number == 0);

    /* A freed key lives as long as its attributes. */
    MPI_Comm_set_attr(MPI_COMM_SELF, copied, "1");
    MPI_Comm_set_attr(MPI_COMM_SELF, shared, "2");
    MPI_Comm_free_keyval(&copied);
    MPI_Comm_free(&comm);
    CHECK(copied == MPI_KEYVAL_INVALID && strcmp(order, "zcbca") == 0);
}

static void datatype_attributes(void) {
    MPI_Datatype type, copy;
    int key, deletions = 0, length;
    char *value, name[MPI_MAX_OBJECT_NAME];
    MPI_Type_create_keyval(MPI_TYPE_DUP_FN, count_deletion, &key, &deletions);
    MPI_Type_contiguous(2, MPI_INT, &type);
    MPI_Type_set_attr(type, key, order);
    MPI_Type_set_name(type, "pair  ");
    MPI_Type_dup(type, &copy);
    CHECK(QUERY(MPI_Type_get_attr, copy, key, &value) && value == order);
    CHECK(QUERY(MPI_Type_get_name, copy, name) == 0 && QUERY(MPI_Type_get_name, type, name) == 4);
    MPI_Type_get_name(MPI_2INT, name, &length);
    CHECK(strcmp(name, "MPI_2INT") == 0);
    MPI_Type_free(&type);
    MPI_Type_free(&copy);
    CHECK(deletions == 2);
}

static void info_objects(void) {
    MPI_Info info, copy;
    char text[MPI_MAX_INFO_KEY + 1];
    int room = 3;
    MPI_Info_create(&info);
    MPI_Info_set(info, "first", "1");
    MPI_Info_set(info, "second", "value");
    MPI_Info_set(info, "first", "one");
    MPI_Info_dup(info, &copy);
    MPI_Info_delete(info, "first");
    MPI_Info_get_nthkey(copy, 0, text);
    CHECK(QUERY(MPI_Info_get_nkeys, info) == 1 && strcmp(text, "first") == 0);
    CHECK(QUERY(MPI_Info_get_string, info, "second", &room, text) && room == 6 && strcmp(text, "va") == 0);
    CHECK(QUERY(MPI_Info_get_valuelen, MPI_INFO_ENV, "command", &room) && room > 0);
    MPI_Info_free(&info);
    MPI_Info_free(&copy);
    CHECK(info == MPI_INFO_NULL);
}

static void hints(void) {
    MPI_Info info;
    MPI_Comm comm;
    char text[8], *memory;
    MPI_Info_create(&info);
    MPI_Info_set(info, "mpi_assert_no_any_tag", "true");
    MPI_Info_set(info, "mpi_minimum_memory_alignment", "65536");
    MPI_Alloc_mem(10, info, &memory);
    CHECK((uintptr_t)memory % 65536 == 0 && MPI_Free_mem(memory) == MPI_SUCCESS);
    MPI_Comm_dup_with_info(MPI_COMM_WORLD, info, &comm);
    MPI_Comm_get_info(comm, &info);
    CHECK(QUERY(MPI_Info_get, info, "mpi_assert_no_any_tag", 7, text) && strcmp(text, "true") == 0);
    CHECK(!QUERY(MPI_Info_get, info, "mpi_minimum_memory_alignment", 7, text));
}

static MPI_Comm blamed;
static int raised;

static void handle(MPI_Comm *comm, int *code, ...) { blamed = *comm, raised = *code; }

static void own_errors(void) {
    MPI_Errhandler handler;
    MPI_Comm parent, comm;
    MPI_Request request;
    MPI_Comm_dup(MPI_COMM_SELF, &parent);
    MPI_Comm_create_errhandler(handle, &handler);
    MPI_Comm_set_errhandler(parent, handler);
    MPI_Errhandler_free(&handler);
    MPI_Comm_dup(parent, &comm);
    int code = MPI_Barrier_init(comm, (MPI_Info)(intptr_t)-5, &request), *last, two[2] = {0};
    CHECK(code == raised && class_of(code) == MPI_ERR_INFO && blamed == comm);

    char text[MPI_MAX_ERROR_STRING];
    int class;
    MPI_Add_error_class(&class);
    MPI_Add_error_code(class, &code);
    MPI_Add_error_string(code, "out of cheese");
    CHECK(QUERY(MPI_Comm_get_attr, MPI_COMM_WORLD, MPI_LASTUSEDCODE, &last) && *last == class);
    CHECK(class > MPI_ERR_LASTCODE);
    CHECK(class_of(code) == class && QUERY(MPI_Error_string, code, text) == 13);
    CHECK(MPI_Comm_call_errhandler(parent, code) == MPI_SUCCESS && raised == code && blamed == parent);

    /* A request keeps the handler of a communicator that has been freed. */
    MPI_Irecv(two, 1, MPI_INT, 0, 0, comm, &request);
    MPI_Send((int[2]){0}, 2, MPI_INT, 0, 0, comm);
    MPI_Comm_free(&comm);
    MPI_Comm_free(&parent);
    FAILS(MPI_ERR_TRUNCATE, MPI_Wait(&request, MPI_STATUS_IGNORE));
    CHECK(class_of(raised) == MPI_ERR_TRUNCATE);

    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    FAILS(MPI_ERR_ARG, MPI_Remove_error_class(class));
    MPI_Remove_error_string(code);
    CHECK(MPI_Remove_error_code(code) == MPI_SUCCESS && MPI_Remove_error_class(class) == MPI_SUCCESS);
    FAILS(MPI_ERR_ARG, MPI_Error_class(code, &class));
}

int main(void) {
    info_objects();
    start();
    own_errors();
    communicator_attributes();
    datatype_attributes();
    hints();
    finish();
    CHECK(strcmp(order, "zcbca21") == 0);
    info_objects();
}
