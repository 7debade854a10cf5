/* Random views, buffers, hints and forms of access, against a model that works out one byte at a time.
 *
 *   random_views SEED TRIALS
 *
 * All ranks draw all numbers, so each knows what the file must hold. A byte's value depends on its place and on the trial
 * alone, so ranks may overlap. */

#include <fcntl.h>
#include <unistd.h>

#include "check.h"

enum { FILE_BYTES = 1 << 22, MOST_BYTES = 40000, MOST_EXTENT = 1 << 15, FORMS_OF_ACCESS = 8, HOLE = 0xee };

static unsigned long long state;
static int below(int bound) { return (int)(((state = state * 6364136223846793005ull + 1442695040888963407ull) >> 33) % bound); }

/* A type of ascending bytes, and where they are. */
struct shape {
    MPI_Datatype type;
    int size, extent, places[MOST_EXTENT];
};

static void draw_shape(struct shape *it) {
    static int inner[MOST_EXTENT];
    it->size = it->extent = 1 + below(below(4) ? 9 : 300);
    MPI_Type_contiguous(it->size, MPI_BYTE, &it->type);
    for (int i = 0; i < it->size; i++)
        it->places[i] = i;
    for (int level = below(4); level > 0 && it->extent * 40 < MOST_EXTENT; level--) {
        int count = 1 + below(6), is_regular = below(2), lengths[6], starts[6], end = 0, size = 0;
        int length = 1 + below(3), gap = below(3);
        memcpy(inner, it->places, it->size * sizeof *inner);
        for (int block = 0; block < count; block++) {
            starts[block] = end + (is_regular ? (block ? gap : 0) : below(3));
            lengths[block] = is_regular ? length : below(3) + (block == 0);
            end = starts[block] + lengths[block];
            for (int i = 0; i < lengths[block] * it->size; i++)
                it->places[size++] = (starts[block] + i / it->size) * it->extent + inner[i % it->size];
        }
        MPI_Datatype outer;
        if (is_regular)
            MPI_Type_vector(count, length, length + gap, it->type, &outer);
        else
            MPI_Type_indexed(count, lengths, starts, it->type, &outer);
        MPI_Type_free(&it->type);
        it->size = size, it->extent = end * it->extent + below(5);
        MPI_Type_create_resized(outer, 0, it->extent, &it->type);
        MPI_Type_free(&outer);
    }
    MPI_Type_commit(&it->type);
}

static long place(const struct shape *it, long index) { return index / it->size * it->extent + it->places[index % it->size]; }

struct access {
    struct shape view, memory;
    int displacement, offset, count, bytes;
};

static long in_file(const struct access *it, int index) { return it->displacement + place(&it->view, it->offset + index); }

static void draw_access(struct access *it) {
    draw_shape(&it->view), draw_shape(&it->memory);
    it->displacement = below(below(3) ? 100 : 100000), it->offset = below(500);
    it->count = below(8) ? 1 + below(MOST_BYTES) / it->memory.size : 0;
    while (in_file(it, it->count * it->memory.size) >= FILE_BYTES && it->count > 0)
        it->count /= 2;
    it->bytes = it->count * it->memory.size;
}

static MPI_Info draw_hints(void) {
    static const char *const buffers[] = {"97", "4096", "20000", "1048576"}, *const counts[] = {"1", "2", "3", "16"};
    static const char *const words[] = {"automatic", "enable", "enable", "disable"};
    MPI_Info info;
    MPI_Info_create(&info);
    MPI_Info_set(info, "cb_buffer_size", buffers[below(8) ? 1 + below(3) : 0]);
    MPI_Info_set(info, "cb_nodes", counts[below(4)]);
    MPI_Info_set(info, "romio_cb_read", words[below(4)]);
    MPI_Info_set(info, "romio_cb_write", words[below(4)]);
    return info;
}

#define IN_FORM(way)                                                                        \
    switch (which) {                                                                        \
    case 0: OK(MPI_File_##way##_at(file, it->offset, DATA, &status)); break;                \
    case 1: OK(MPI_File_##way(file, DATA, &status)); break;                                 \
    case 2: OK(MPI_File_i##way##_at(file, it->offset, DATA, &request)); break;              \
    case 3: OK(MPI_File_##way##_at_all(file, it->offset, DATA, &status)); break;            \
    case 4: OK(MPI_File_##way##_all(file, DATA, &status)); break;                           \
    case 5: OK(MPI_File_i##way##_all(file, DATA, &request)); break;                         \
    case 6: OK(MPI_File_i##way##_at_all(file, it->offset, DATA, &request)); break;          \
    default:                                                                                \
        OK(MPI_File_##way##_all_begin(file, DATA));                                         \
        OK(MPI_File_##way##_all_end(file, buffer, &status));                                \
    }
#define DATA buffer, it->count, it->memory.type

/* Returns the bytes that the status counts. */
static int carry_out(MPI_File file, const struct access *it, int is_write, unsigned char *buffer) {
    MPI_Info info = draw_hints();
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Status status;
    int which = below(FORMS_OF_ACCESS);
    OK(MPI_File_set_atomicity(file, below(10) == 0));
    OK(MPI_File_set_view(file, it->displacement, MPI_BYTE, it->view.type, "native", info));
    OK(MPI_File_seek(file, it->offset, MPI_SEEK_SET));
    if (is_write) {
        IN_FORM(write)
    } else {
        IN_FORM(read)
    }
    if (request != MPI_REQUEST_NULL)
        OK(MPI_Wait(&request, &status));
    MPI_Info_free(&info);
    MPI_Barrier(MPI_COMM_WORLD);
    return QUERY(MPI_Get_count, &status, MPI_BYTE);
}

static unsigned char model[FILE_BYTES], actual[FILE_BYTES];
static long file_size;

static void trial(MPI_File file, int descriptor, int number, int is_write) {
    static struct access all[MAX_RANKS];
    for (struct access *it = all; it < all + world_size; it++) {
        draw_access(it);
        for (int i = 0; is_write && i < it->bytes; i++) {
            long at = in_file(it, i);
            model[at] = at % 199 + number % 31 + 1, file_size = at < file_size ? file_size : at + 1;
        }
    }
    struct access *own = &all[world_rank];
    size_t room = (size_t)own->count * own->memory.extent + 1;
    unsigned char *buffer = memset(malloc(room), HOLE, room), *wanted = memset(malloc(room), HOLE, room);
    int present = 0;
    for (; present < own->bytes && in_file(own, present) < file_size; present++)
        wanted[place(&own->memory, present)] = model[in_file(own, present)];
    if (is_write)
        memcpy(buffer, wanted, room);

    CHECK(carry_out(file, own, is_write, buffer) == present && memcmp(buffer, wanted, room) == 0);
    if (is_write && world_rank == number % world_size)
        CHECK(pread(descriptor, actual, FILE_BYTES, 0) == file_size && memcmp(actual, model, file_size) == 0);
    for (int rank = 0; rank < world_size; rank++)
        MPI_Type_free(&all[rank].view.type), MPI_Type_free(&all[rank].memory.type);
    free(buffer), free(wanted);
}

int main(int argc, char **argv) {
    CHECK(argc == 3);
    start();
    state = atoi(argv[1]);
    MPI_File file;
    OK(MPI_File_open(MPI_COMM_WORLD, "random", MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE, MPI_INFO_NULL, &file));
    int descriptor = open("random", O_RDONLY);
    for (int number = 0; number < atoi(argv[2]); number++) {
        trial(file, descriptor, number, 1);
        /* A short file makes reads pass its end. */
        long kept = below(3) ? file_size : below(file_size + 1);
        memset(model + kept, 0, file_size - kept);
        OK(MPI_File_set_size(file, file_size = kept));
        trial(file, descriptor, number, 0);
    }
    OK(MPI_File_close(&file));
    return finish();
}
