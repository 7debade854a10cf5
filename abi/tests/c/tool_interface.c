/* The tool interface's performance variables, categories and events. */

#include "check.h"

static MPI_T_pvar_session session;

static MPI_T_pvar_handle handle_of(const char *name, int class) {
    MPI_T_pvar_handle handle;
    int count;
    OK(MPI_T_pvar_handle_alloc(session, QUERY(MPI_T_pvar_get_index, name, class), NULL, &handle, &count));
    CHECK(count == 1);
    return handle;
}

static unsigned long long value_of(MPI_T_pvar_handle handle) {
    unsigned long long value;
    OK(MPI_T_pvar_read(session, handle, &value));
    return value;
}

static void barriers(int count) {
    while (count-- > 0)
        MPI_Barrier(MPI_COMM_WORLD);
}

static void variables(MPI_T_pvar_handle device, MPI_T_pvar_handle generic) {
    MPI_T_pvar_handle waiting = handle_of("unexpected_recvq_length", MPI_T_PVAR_CLASS_LEVEL);
    MPI_T_pvar_handle posted = handle_of("posted_recvq_length", MPI_T_PVAR_CLASS_LEVEL);
    MPI_T_pvar_handle shm = handle_of("sent_bytes_shm", MPI_T_PVAR_CLASS_COUNTER);
    MPI_T_pvar_handle ofi = handle_of("sent_bytes_ofi", MPI_T_PVAR_CLASS_COUNTER);
    MPI_Request request;
    MPI_Irecv(NULL, 0, MPI_INT, 0, 1, MPI_COMM_SELF, &request);
    MPI_Send(NULL, 0, MPI_INT, 0, 2, MPI_COMM_SELF);
    MPI_Probe(0, 2, MPI_COMM_SELF, MPI_STATUS_IGNORE);
    CHECK(value_of(posted) == 1 && value_of(waiting) >= 1);
    MPI_Sendrecv(NULL, 0, MPI_INT, 0, 1, NULL, 0, MPI_INT, 0, 2, MPI_COMM_SELF, MPI_STATUS_IGNORE);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK(value_of(posted) == 0 && MPI_T_pvar_start(session, posted) == MPI_T_ERR_PVAR_NO_STARTSTOP);
    CHECK(MPI_T_pvar_reset(session, posted) == MPI_T_ERR_PVAR_NO_WRITE);

    barriers(2);
    OK(MPI_T_pvar_start(session, MPI_T_PVAR_ALL_HANDLES));
    barriers(30);
    int ints[500] = {0};
    MPI_Sendrecv_replace(ints, 500, MPI_INT, world_rank ^ 1, 0, world_rank ^ 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    OK(MPI_T_pvar_stop(session, MPI_T_PVAR_ALL_HANDLES));
    barriers(2);
    CHECK(value_of(device) + value_of(generic) == 30 && value_of(shm) + value_of(ofi) >= sizeof ints);
    unsigned long long value = 7;
    OK(MPI_T_pvar_write(session, shm, &value));
    CHECK(MPI_T_pvar_readreset(session, shm, &value) == MPI_SUCCESS && value == 7 && value_of(shm) == 0);
    OK(MPI_T_pvar_handle_free(session, &shm));
    CHECK(shm == MPI_T_PVAR_HANDLE_NULL && MPI_T_pvar_read(session, shm, &value) == MPI_T_ERR_INVALID_HANDLE);

    /* The calls of the algorithms add up to those of their layers, and each variable is in one category. */
    int count, categories, listed = 0, by_algorithm = 0;
    CHECK(MPI_T_pvar_get_num(&count) == MPI_SUCCESS && MPI_T_category_get_num(&categories) == MPI_SUCCESS);
    MPI_T_pvar_handle *algorithms = malloc(count * sizeof *algorithms), *end = algorithms;
    for (int category = 0; category < categories; category++) {
        int members, *indices = blank(count);
        OK(MPI_T_category_get_info(category, NULL, NULL, NULL, NULL, NULL, &members, NULL));
        OK(MPI_T_category_get_pvars(category, members, indices));
        for (int i = 0; i < members; i++, listed++) {
            char name[200];
            int room = sizeof name, class;
            OK(MPI_T_pvar_get_info(indices[i], name, &room, NULL, &class, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL));
            if (strstr(name, "calls_barrier_device_") || strstr(name, "calls_barrier_generic_"))
                OK(MPI_T_pvar_start(session, *end++ = handle_of(name, class)));
        }
        free(indices);
    }
    barriers(5);
    while (end > algorithms)
        by_algorithm += value_of(*--end);
    CHECK(listed == count && by_algorithm == 5);
    free(algorithms);
}

static int seen[2], calls, frees;

static void on_event(MPI_T_event_instance event, MPI_T_event_registration registration, MPI_T_cb_safety safety, void *state) {
    MPI_Count then, now;
    (void)registration;
    CHECK(state == seen && safety == MPI_T_CB_REQUIRE_NONE && MPI_T_event_copy(event, seen) == MPI_SUCCESS);
    OK(MPI_T_event_get_timestamp(event, &then));
    OK(MPI_T_source_get_timestamp(QUERY(MPI_T_event_get_source, event), &now));
    CHECK(0 < then && then <= now && QUERY(MPI_T_event_read, event, 1) == seen[1]);
    calls++;
}

static void on_free(MPI_T_event_registration registration, MPI_T_cb_safety safety, void *state) {
    (void)registration, (void)safety, ++*(int *)state;
}

static MPI_T_event_registration listen_to(const char *name, const char *second_element) {
    MPI_T_event_registration registration;
    MPI_T_enum elements;
    MPI_Datatype types[4];
    MPI_Aint places[4];
    char text[50];
    int index = QUERY(MPI_T_event_get_index, name), count = 4, room = sizeof text;
    OK(MPI_T_event_get_info(index, NULL, NULL, NULL, types, places, &count, &elements, NULL, NULL, NULL, NULL));
    OK(MPI_T_enum_get_item(elements, 1, NULL, text, &room));
    CHECK(count == 2 && types[1] == MPI_INT && places[1] == sizeof(int) && strcmp(text, second_element) == 0);
    OK(MPI_T_event_handle_alloc(index, NULL, MPI_INFO_NULL, &registration));
    OK(MPI_T_event_register_callback(registration, MPI_T_CB_REQUIRE_THREAD_SAFE, MPI_INFO_NULL, seen, on_event));
    return registration;
}

static void events(void) {
    MPI_Comm comm;
    MPI_T_event_registration created = listen_to("communicator_created", "size"), raised = listen_to("error_raised", "is_fatal");
    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    CHECK(calls == 1 && seen[0] == world_rank && seen[1] == world_size);
    MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
    MPI_Send(NULL, 0, MPI_INT, 0, -5, comm);
    CHECK(calls == 2 && seen[0] == MPI_ERR_TAG && seen[1] == 0);
    OK(MPI_T_event_handle_free(raised, &frees, on_free));
    OK(MPI_T_event_handle_free(created, NULL, NULL));
    MPI_Send(NULL, 0, MPI_INT, 0, -5, comm);
    CHECK(calls == 2 && frees == 1 && MPI_T_event_handle_set_info(raised, MPI_INFO_NULL) == MPI_T_ERR_INVALID_HANDLE);
    MPI_Comm_free(&comm);
}

int main(void) {
    CHECK(MPI_T_pvar_session_create(&session) == MPI_T_ERR_NOT_INITIALIZED);
    CHECK(QUERY(MPI_T_init_thread, MPI_THREAD_SINGLE) == MPI_THREAD_SINGLE && MPI_T_pvar_session_create(&session) == MPI_SUCCESS);
    MPI_T_pvar_handle device = handle_of("calls_barrier_device", MPI_T_PVAR_CLASS_COUNTER);
    MPI_T_pvar_handle generic = handle_of("calls_barrier_generic", MPI_T_PVAR_CLASS_COUNTER);
    start();
    if (world_size % 2 == 0)
        variables(device, generic);
    events();
    OK(MPI_T_pvar_start(session, device));
    finish();
    value_of(device);
    CHECK(MPI_T_pvar_session_free(&session) == MPI_SUCCESS && session == MPI_T_PVAR_SESSION_NULL);
    return MPI_T_finalize();
}
