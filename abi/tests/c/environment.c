/* Start-up, shut-down, versions, clocks, memory and the predefined attributes. */

#include <unistd.h>

#include "check.h"

static void check_state(int initialized, int finalized) {
    int flag;
    CHECK(MPI_Initialized(&flag) == MPI_SUCCESS && flag == initialized);
    CHECK(MPI_Finalized(&flag) == MPI_SUCCESS && flag == finalized);
}

static void versions(void) {
    char text[MPI_MAX_LIBRARY_VERSION_STRING];
    int major, minor, length;
    MPI_Get_version(&major, &minor);
    CHECK(major == 5 && minor == 0);
    MPI_Abi_get_version(&major, &minor);
#ifdef MPI_ABI
    CHECK(major == 1 && minor == 0);
#else
    CHECK(major == -1 && minor == -1);
#endif
    MPI_Get_library_version(text, &length);
    CHECK(strstr(text, "Rankwise " RANKWISE_VERSION) == text && length == (int)strlen(text));
}

static int attribute(int key) {
    int *value;
    CHECK(QUERY(MPI_Comm_get_attr, MPI_COMM_WORLD, key, &value) == 1);
    return *value;
}

int main(int argc, char **argv) {
    check_state(0, 0);
    versions();
    MPI_Init(&argc, &argv);
    check_state(1, 0);
    MPI_Comm_rank(MPI_COMM_WORLD, &world_rank);
    MPI_Comm_size(MPI_COMM_WORLD, &world_size);

    int value;
    CHECK(MPI_Query_thread(&value) == MPI_SUCCESS && value == MPI_THREAD_SINGLE);
    CHECK(MPI_Is_thread_main(&value) == MPI_SUCCESS && value == 1);
    CHECK(MPI_Pcontrol(2, "ignored", 1.5) == MPI_SUCCESS);

    char name[MPI_MAX_PROCESSOR_NAME], host[MPI_MAX_PROCESSOR_NAME];
    MPI_Get_processor_name(name, &value);
    CHECK(gethostname(host, sizeof host) == 0 && strcmp(name, host) == 0 && value == (int)strlen(name));

    double before = MPI_Wtime();
    usleep(2000);
    CHECK(MPI_Wtime() - before >= 0.002 && MPI_Wtick() > 0 && MPI_Wtick() <= 0.01);

    for (MPI_Aint size = 0; size <= 1 << 22; size = size * 64 + 1) {
        char *memory;
        MPI_Alloc_mem(size, MPI_INFO_NULL, &memory);
        CHECK((uintptr_t)memory % 64 == 0);
        memset(memory, 1, size);
        MPI_Free_mem(memory);
    }

    int tag = attribute(MPI_TAG_UB);
    MPI_Status status;
    MPI_Sendrecv_replace(&value, 1, MPI_INT, (world_rank + 1) % world_size, tag, MPI_ANY_SOURCE, MPI_ANY_TAG,
                         MPI_COMM_WORLD, &status);
    CHECK(tag >= 32767 && status.MPI_TAG == tag);
    CHECK(attribute(MPI_HOST) == MPI_PROC_NULL && attribute(MPI_IO) == MPI_ANY_SOURCE);
    CHECK(attribute(MPI_WTIME_IS_GLOBAL) == 0 && attribute(MPI_LASTUSEDCODE) == MPI_ERR_LASTCODE);

#ifndef MPI_ABI
    /* Only in MPICH's ABI is this a function. */
    void *copy = NULL;
    CHECK(QUERY(MPI_COMM_DUP_FN, MPI_COMM_WORLD, 0, NULL, name, &copy) == 1 && copy == name);
#endif

    finish();
    check_state(1, 1);
    versions();
}
