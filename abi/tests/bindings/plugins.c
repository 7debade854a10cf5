/* Loads each library that it is given apart from the others, as Python does, and has that count the ranks. */

#include <dlfcn.h>

#include "../c/check.h"

int main(int argc, char **argv) {
    start();
    for (int i = 1; i < argc; i++) {
        void *library = dlopen(argv[i], RTLD_NOW | RTLD_LOCAL);
        int total = 0;
        CHECK(library);
        ((void (*)(int *))dlsym(library, "count_ranks_"))(&total);
        CHECK(total == world_size);
    }
    return finish();
}
