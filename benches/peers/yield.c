/* Preloaded into MPICH when ranks outnumber cores. Over UCX it never yields, so each message would
 * cost a time slice. Its launcher also calls setsid for each rank, which under autogrouping keeps a
 * yield from reaching the others.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <sched.h>
#include <unistd.h>

pid_t setsid(void) { return setpgid(0, 0) == 0 ? getpid() : -1; }

unsigned ucp_worker_progress(void *worker) {
    static unsigned (*progress)(void *);
    if (!progress) progress = (unsigned (*)(void *))dlsym(RTLD_NEXT, "ucp_worker_progress");
    unsigned events = progress(worker);
    if (events == 0) sched_yield();
    return events;
}
