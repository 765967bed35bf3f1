/* Preloaded into cron. Its clock starts at CLOCK_START and jumps over each sleep, and it exits at CLOCK_END. */
#include <errno.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static time_t slept;

time_t time(time_t *result) {
    time_t now = atol(getenv("CLOCK_START")) + slept;
    if (result) *result = now;
    return now;
}

unsigned sleep(unsigned seconds) {
    /* Cron is process 1 of its namespace, so this also waits for what jobs left in the background. */
    while (wait(NULL) > 0 || errno == EINTR) {}
    slept += seconds;
    if (time(NULL) >= atol(getenv("CLOCK_END"))) _exit(0);
    return 0;
}

/* A user namespace may not set groups, and has only one. */
int initgroups(const char *user, gid_t group) { return 0; }
