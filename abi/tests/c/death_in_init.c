/* The rank that the argument names is killed while it waits in MPI_Init for the others, which come later. */

#include "check.h"
#include <signal.h>
#include <time.h>
#include <unistd.h>

int main(int argc, char **argv) {
    CHECK(argc == 2);
    if (!strcmp(getenv("PMI_RANK"), argv[1])) {
        timer_t timer;
        timer_create(CLOCK_MONOTONIC, &(struct sigevent){.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGKILL}, &timer);
        timer_settime(timer, 0, &(struct itimerspec){.it_value.tv_nsec = 700000000}, NULL);
    } else {
        sleep(1);
    }
    start();
    /* The default error handler ends the job with the error's text. */
    for (;;)
        MPI_Barrier(MPI_COMM_WORLD);
}
