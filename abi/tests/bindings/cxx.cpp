// What MPICH's C++ library needs from the C library beyond the standard: callbacks that take objects, and exceptions.

#include <mpi.h>

#include <cstdio>
#include <cstdlib>

#define CHECK(...) check(__VA_ARGS__, #__VA_ARGS__, __LINE__)

static void check(bool holds, const char *what, int line) {
    if (!holds) {
        std::fprintf(stderr, "cxx.cpp:%d: %s\n", line, what);
        std::exit(1);
    }
}

// What the callbacks were last given.
static MPI_Comm seen_comm;
static void *deleted_value;
static int seen_code, handler_calls, frees;

static int copy_next(const MPI::Comm &comm, int, void *state, void *value, void *copy, bool &flag) {
    seen_comm = comm;
    *static_cast<int **>(copy) = static_cast<int *>(value) + *static_cast<int *>(state);
    flag = true;
    return MPI::SUCCESS;
}

static int delete_from_comm(MPI::Comm &comm, int, void *value, void *) {
    seen_comm = comm;
    deleted_value = value;
    return MPI::SUCCESS;
}

static int delete_from_type(MPI::Datatype &type, int, void *value, void *) {
    CHECK(type.Get_size() == 3 * sizeof(int));
    deleted_value = value;
    return MPI::SUCCESS;
}

static void attributes() {
    static int step = 2, values[3];
    int *found;
    CHECK(MPI::COMM_WORLD.Get_attr(MPI::TAG_UB, &found) && *found >= 32767);

    int key = MPI::Comm::Create_keyval(copy_next, delete_from_comm, &step);
    MPI::COMM_WORLD.Set_attr(key, values);
    MPI::Intracomm copy = MPI::COMM_WORLD.Dup();
    CHECK(seen_comm == MPI_COMM_WORLD && copy.Get_attr(key, &found) && found == values + step);
    MPI_Comm freed = copy;
    copy.Free();
    CHECK(seen_comm == freed && deleted_value == values + step);
    MPI::COMM_WORLD.Delete_attr(key);
    CHECK(deleted_value == values);

    MPI::Datatype triple = MPI::INT.Create_contiguous(3);
    triple.Set_attr(MPI::Datatype::Create_keyval(MPI::Datatype::NULL_COPY_FN, delete_from_type, nullptr), values + 1);
    triple.Free();
    CHECK(deleted_value == values + 1);
}

// Writes the digits of one operand before those of the other, which does not commute.
static void join_digits(const void *input, void *inout, int count, const MPI::Datatype &type) {
    CHECK(type == MPI::INT);
    for (int i = 0; i < count; i++) {
        int &right = static_cast<int *>(inout)[i], shift = 10;
        while (shift <= right)
            shift *= 10;
        right += static_cast<const int *>(input)[i] * shift;
    }
}

static void operations(int rank) {
    MPI::Op op;
    op.Init(join_digits, false);
    int digits[2] = {rank + 1, 9 - rank}, joined[2];
    MPI::COMM_WORLD.Allreduce(digits, joined, 2, MPI::INT, op);
    op.Free();
    CHECK(joined[0] == 123 && joined[1] == 987);

    bool is_last = rank == 2, is_any_last = false;
    MPI::COMM_WORLD.Allreduce(&is_last, &is_any_last, 1, MPI::BOOL, MPI::LOR);
    CHECK(is_any_last);
}

static void note_error(MPI::Comm &comm, int *code, ...) {
    seen_comm = comm;
    seen_code = *code;
    handler_calls++;
}

static void throw_class(MPI::Comm &, int *code, ...) { throw MPI::Get_error_class(*code); }

static void set_handler(MPI::Comm &comm, MPI::Comm::Errhandler_function *function) {
    MPI::Errhandler handler = MPI::Comm::Create_errhandler(function);
    comm.Set_errhandler(handler);
    handler.Free();
}

static void error_handlers(int ranks) {
    MPI::Intracomm comm = MPI::COMM_WORLD.Dup();
    auto send_to_nobody = [&] { comm.Send(nullptr, 0, MPI::INT, ranks, 0); };
    set_handler(comm, note_error);
    send_to_nobody();
    CHECK(seen_comm == MPI_Comm(comm) && MPI::Get_error_class(seen_code) == MPI::ERR_RANK);
    CHECK(handler_calls == 1);

    int caught = MPI::SUCCESS;
    set_handler(comm, throw_class);
    try {
        send_to_nobody();
    } catch (int thrown) {
        caught = thrown;
    }
    CHECK(caught == MPI::ERR_RANK);

    caught = MPI::SUCCESS;
    comm.Set_errhandler(MPI::ERRORS_THROW_EXCEPTIONS);
    try {
        send_to_nobody();
    } catch (MPI::Exception &exception) {
        caught = exception.Get_error_class();
    }
    CHECK(caught == MPI::ERR_RANK);
    comm.Free();
}

static int query_request(void *state, MPI::Status &status) {
    status.Set_tag(*static_cast<int *>(state));
    return MPI::SUCCESS;
}

static int free_request(void *) {
    frees++;
    return MPI::SUCCESS;
}

static int cancel_request(void *, bool) { return MPI::SUCCESS; }

static void generalized_requests() {
    int tag = 41;
    MPI::Status status;
    MPI::Grequest request;
    request = request.Start(query_request, free_request, cancel_request, &tag);
    request.Complete();
    request.Wait(status);
    CHECK(status.Get_tag() == tag && frees == 1);
}

int main() {
    MPI::Init();
    int rank = MPI::COMM_WORLD.Get_rank(), ranks = MPI::COMM_WORLD.Get_size(), length;
    char library[MPI_MAX_LIBRARY_VERSION_STRING];
    MPI_Get_library_version(library, &length);
    CHECK(ranks == 3);
    attributes();
    operations(rank);
    error_handlers(ranks);
    generalized_requests();
    MPI::Finalize();
    std::printf("rank %d of %d passed on %.8s\n", rank, ranks, library);
}
