/* MPICH's extensions that its C++ and Fortran libraries call. The standard ABI has none of them. */

#include "check.h"

/* Only MPICH 4.0's header declares these. */
int MPIX_Delete_error_class(int class), MPIX_Delete_error_code(int code), MPIX_Delete_error_string(int code);

struct state {
    int calls, destructions;
};

static void destroy(void *state) { ((struct state *)state)->destructions++; }

static void count_call(void *pointer) {
    struct state *state = pointer;
    CHECK(state->destructions == 0);
    state->calls++;
}

static void add(void *input, void *inout, MPI_Count count, MPI_Datatype type, void *state) {
    CHECK(type == MPI_INT);
    count_call(state);
    for (MPI_Count i = 0; i < count; i++)
        ((int *)inout)[i] += ((int *)input)[i];
}

static void operations(void) {
    struct state state = {0};
    MPI_Op op;
    MPI_Request request;
    int one = 1, sum = 2;
    MPIX_Op_create_x(add, destroy, 0, &state, &op);
    MPI_Reduce_local(&one, &sum, 1, MPI_INT, op);
    CHECK(sum == 3 && state.calls == 1 && !QUERY(MPI_Op_commutative, op));

    /* The state outlives the handle while a reduction needs it. */
    MPI_Allreduce_init(&one, &sum, 1, MPI_INT, op, MPI_COMM_WORLD, MPI_INFO_NULL, &request);
    MPI_Op_free(&op);
    MPI_Start(&request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK(sum == world_size && state.destructions == 0);
    MPI_Request_free(&request);
    CHECK(state.destructions == 1);

    MPIX_Op_create_x(add, NULL, 1, &state, &op);
    MPI_Op_free(&op);
}

static void note_error(MPI_Comm comm, int code, void *state) {
    (void)comm;
    CHECK(class_of(code) == MPI_ERR_TRUNCATE);
    count_call(state);
}

static void give_handler(MPI_Comm comm, struct state *state) {
    MPI_Errhandler handler;
    MPIX_Comm_create_errhandler_x(note_error, destroy, state, &handler);
    MPI_Comm_set_errhandler(comm, handler);
    MPI_Errhandler_free(&handler);
}

static void error_handlers(void) {
    struct state first = {0}, second = {0};
    MPI_Comm comm, copy;
    MPI_Errhandler got;
    MPI_Comm_dup(MPI_COMM_SELF, &comm);
    give_handler(comm, &first);
    MPI_Comm_dup(comm, &copy);
    give_handler(comm, &second);
    MPI_Comm_call_errhandler(copy, MPI_ERR_TRUNCATE);
    MPI_Comm_get_errhandler(copy, &got);
    MPI_Comm_free(&copy);
    CHECK(first.calls == 1 && first.destructions == 0);
    MPI_Errhandler_free(&got);
    CHECK(first.destructions == 1 && second.destructions == 0);
    MPI_Comm_free(&comm);
    CHECK(second.calls == 0 && second.destructions == 1);
}

static void a_request_outlives_its_communicator(struct state *state) {
    MPI_Comm comm;
    MPI_Request request;
    int pair[2] = {0}, one;
    MPI_Comm_dup(MPI_COMM_SELF, &comm);
    give_handler(comm, state);
    MPI_Irecv(&one, 1, MPI_INT, 0, 0, comm, &request);
    MPI_Send(pair, 2, MPI_INT, 0, 0, comm);
    MPI_Comm_free(&comm);
    CHECK(MPI_Wait(&request, MPI_STATUS_IGNORE) == MPI_SUCCESS && state->calls == 1);
}

static void completion(void) {
    MPI_Request request;
    int sent = 5, received = 0;
    CHECK(MPIX_Request_is_complete(MPI_REQUEST_NULL));
    MPI_Irecv(&received, 1, MPI_INT, 0, 0, MPI_COMM_SELF, &request);
    CHECK(!MPIX_Request_is_complete(request));
    MPI_Ssend(&sent, 1, MPI_INT, 0, 0, MPI_COMM_SELF);
    CHECK(MPIX_Request_is_complete(request) && received == sent);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

static void deleted_errors(void) {
    char text[MPI_MAX_ERROR_STRING];
    int code = QUERY(MPI_Add_error_code, MPI_ERR_OTHER), class;
    MPI_Add_error_string(code, "a string");
    MPIX_Delete_error_string(code);
    CHECK(QUERY(MPI_Error_string, code, text) == 0);

    MPI_Add_error_class(&class);
    MPI_Add_error_code(class, &code);
    MPI_Add_error_string(class, "a class");
    MPI_Add_error_string(code, "a code");
    CHECK(MPIX_Delete_error_code(code) == MPI_SUCCESS && MPIX_Delete_error_class(class) == MPI_SUCCESS);
    FAILS(MPI_ERR_ARG, MPI_Error_string(code, text, &query_result));
    FAILS(MPI_ERR_ARG, MPI_Error_string(class, text, &query_result));
}

static void ignored_statuses_cannot_be_converted(void) {
    MPI_Status status = {0};
    FAILS(MPI_ERR_ARG, MPI_Status_f2c(MPI_F_STATUS_IGNORE, &status));
    FAILS(MPI_ERR_ARG, MPI_Status_c2f(&status, MPI_F_STATUSES_IGNORE));
    FAILS(MPI_ERR_ARG, MPI_Status_c2f08(&status, MPI_F08_STATUS_IGNORE));
}

int main(void) {
    struct state outlived = {0}, of_world = {0};
    start();
    operations();
    error_handlers();
    a_request_outlives_its_communicator(&outlived);
    completion();
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    deleted_errors();
    ignored_statuses_cannot_be_converted();
    give_handler(MPI_COMM_WORLD, &of_world);
    finish();
    CHECK(outlived.destructions == 1 && of_world.destructions == 1);
    return 0;
}
