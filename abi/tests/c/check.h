/* What the C tests share. A test passes if every rank reaches finish(). */

#ifndef CHECK_H
#define CHECK_H

#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define LENGTH(array) ((int)(sizeof(array) / sizeof *(array)))

enum { MAX_RANKS = 16, UNTOUCHED = -7 };

static int world_rank, world_size;

static inline void check(int holds, const char *what, const char *file, int line) {
    if (!holds) {
        fprintf(stderr, "%s:%d: rank %d of %d: %s\n", file, line, world_rank, world_size, what);
        exit(1);
    }
}

static inline int class_of(int code) {
    int class = -1;
    MPI_Error_class(code, &class);
    return class;
}

#define CHECK(...) check(!!(__VA_ARGS__), #__VA_ARGS__, __FILE__, __LINE__)
#define OK(call) CHECK((call) == MPI_SUCCESS)
#define FAILS(class, call) CHECK(class_of(call) == (class))

/* The value of a function's last argument, which is an int that it sets. */
static _Thread_local int query_result;
#define QUERY(function, ...) (query_result = UNTOUCHED, function(__VA_ARGS__, &query_result), +query_result)

static inline int mentions(int code, const char *words) {
    char text[MPI_MAX_ERROR_STRING];
    return QUERY(MPI_Error_string, code, text) && strstr(text, words);
}

/* Calls a collective in the current form, and completes it. */
static enum { BLOCKING, NONBLOCKING, PERSISTENT, FORMS } form __attribute__((unused));
#define EACH_FORM for (form = BLOCKING; form < FORMS; form++)
#define COLLECTIVE(Name, name, ...)                                  \
    do {                                                             \
        MPI_Request request = MPI_REQUEST_NULL;                      \
        if (form == BLOCKING) {                                      \
            MPI_##Name(__VA_ARGS__);                                 \
        } else if (form == NONBLOCKING) {                            \
            MPI_I##name(__VA_ARGS__, &request);                      \
            MPI_Wait(&request, MPI_STATUS_IGNORE);                   \
        } else {                                                     \
            MPI_##Name##_init(__VA_ARGS__, MPI_INFO_NULL, &request); \
            MPI_Start(&request);                                     \
            MPI_Wait(&request, MPI_STATUS_IGNORE);                   \
            MPI_Request_free(&request);                              \
        }                                                            \
        CHECK(request == MPI_REQUEST_NULL);                          \
    } while (0)

/* `count` ints that are all UNTOUCHED. */
static inline int *blank(size_t count) {
    int *ints = malloc((count + 1) * sizeof *ints);
    for (size_t i = 0; i < count; i++)
        ints[i] = UNTOUCHED;
    return ints;
}

/* Element `index` of what rank `from` sends to rank `to`. */
static inline int datum(int from, int to, int index) { return (index * MAX_RANKS + from) * MAX_RANKS + to; }

static inline MPI_Datatype committed_resized(MPI_Datatype type, MPI_Aint lower_bound, MPI_Aint extent) {
    MPI_Type_create_resized(type, lower_bound, extent, &type);
    MPI_Type_commit(&type);
    return type;
}

/* Joins the first `boundary` ranks of the world to the others. */
static inline MPI_Comm two_groups(int boundary) {
    MPI_Comm half, inter;
    MPI_Comm_split(MPI_COMM_WORLD, world_rank < boundary, world_rank, &half);
    MPI_Intercomm_create(half, 0, MPI_COMM_WORLD, world_rank < boundary ? boundary : 0, 5, &inter);
    MPI_Comm_free(&half);
    return inter;
}

static inline void start_at(int level) {
    CHECK(QUERY(MPI_Init_thread, NULL, NULL, level) == level);
    MPI_Comm_rank(MPI_COMM_WORLD, &world_rank);
    MPI_Comm_size(MPI_COMM_WORLD, &world_size);
    CHECK(world_size <= MAX_RANKS);
}

static inline void start(void) { start_at(MPI_THREAD_SINGLE); }

static inline int finish(void) {
    CHECK(MPI_Finalize() == MPI_SUCCESS);
    printf("rank %d of %d passed\n", world_rank, world_size);
    return 0;
}

#endif
