/* Ranks as forked processes, for the programs that have no MPI. */
#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "timing.h"

static int rank, ranks;

static struct {
    pthread_barrier_t barrier;
    double pairs[][2];
} *shared;

static void fail(const char *why) {
    fprintf(stderr, "rank %d: %s\n", rank, why);
    _exit(1);
}

static void barrier(void) { pthread_barrier_wait(&shared->barrier); }

static void maximise(double pair[2], bool on_all) {
    (void)on_all;
    for (int i = 0; i < 2; i++) shared->pairs[rank][i] = pair[i];
    barrier();
    for (int other = 0; other < ranks; other++)
        for (int i = 0; i < 2; i++)
            if (shared->pairs[other][i] > pair[i]) pair[i] = shared->pairs[other][i];
    barrier();
}

/* Returns in each of `count` children. The parent exits when all have, or when one fails, which
 * takes the others with it. */
static void fork_ranks(int count) {
    ranks = count;
    shared = mmap(NULL, sizeof *shared + ranks * sizeof shared->pairs[0], PROT_READ | PROT_WRITE,
                  MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (shared == MAP_FAILED) fail("out of memory");
    pthread_barrierattr_t across_processes;
    pthread_barrierattr_init(&across_processes);
    pthread_barrierattr_setpshared(&across_processes, PTHREAD_PROCESS_SHARED);
    pthread_barrier_init(&shared->barrier, &across_processes, ranks);

    pid_t parent = getpid();
    for (rank = 0; rank < ranks; rank++) {
        pid_t child = fork();
        if (child < 0) fail("cannot fork");
        if (child > 0) continue;
        if (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || getppid() != parent) fail("no parent");
        return;
    }
    for (int status; wait(&status) > 0;) {
        if (WIFSIGNALED(status)) fprintf(stderr, "signal %d ended a rank\n", WTERMSIG(status));
        if (status != 0) exit(1);
    }
    exit(0);
}
