/* A thread loads the library that the argument names, uses it, unloads it and exits. It is not linked to MPI. */

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>

static void *use_mpi(void *path) {
    void *library = dlopen(path, RTLD_NOW);
    if (!library)
        return dlerror();
    int (*init)(int *, char ***) = dlsym(library, "MPI_Init"), (*finalize)(void) = dlsym(library, "MPI_Finalize");
    return init(NULL, NULL) || finalize() || dlclose(library) ? "a call failed" : NULL;
}

int main(int argc, char **argv) {
    pthread_t thread;
    void *failure = "no thread ran";
    if (argc == 2 && pthread_create(&thread, NULL, use_mpi, argv[1]) == 0)
        pthread_join(thread, &failure);
    puts(failure ? failure : "joined");
    return failure != NULL;
}
