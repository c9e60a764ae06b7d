/* Starts a program's ranks as threads, as forked processes or under mpirun, on jumar's headers. */
#include <acl/acl.h>
#include <hccl/hccl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define EXPECT(expected, found) expect(expected, found, #found, __FILE__, __LINE__)
#define OK(call) EXPECT(0, call)
#define CHECK(condition) EXPECT(1, !!(condition))
#define IS(text, word) (strcmp(text, word) == 0)
#define MAX_RANKS 32
#define I32 HCCL_DATA_TYPE_INT32
#define SUM HCCL_REDUCE_SUM

static int ranks;
static __thread int rank;
static __thread HcclComm comm;
static __thread aclrtStream stream;

/* What threads and forked processes share. */
static struct {
    pthread_barrier_t barrier;
    HcclRootInfo root_info;
} *shared;

static inline void expect(int64_t expected, int64_t found, const char *what, const char *file,
                          int line) {
    if (found == expected) return;
    fprintf(stderr, "%s:%d: rank %d: %s gave %lld, not %lld\n", file, line, rank, what,
            (long long)found, (long long)expected);
    _exit(70);
}

static inline void meet(void) { pthread_barrier_wait(&shared->barrier); }

static inline void *allocate(size_t bytes) {
    void *memory;
    OK(aclrtMalloc(&memory, bytes, ACL_MEM_MALLOC_HUGE_FIRST));
    return memory;
}

static inline void upload(void *to, const void *from, size_t bytes) {
    OK(aclrtMemcpy(to, bytes, from, bytes, ACL_MEMCPY_HOST_TO_DEVICE));
}

static inline void download(void *to, const void *from, size_t bytes) {
    OK(aclrtMemcpy(to, bytes, from, bytes, ACL_MEMCPY_DEVICE_TO_HOST));
}

/* The last rank makes the root info. */
static inline const HcclRootInfo *share_root_info(void) {
    meet();
    if (rank == ranks - 1) OK(HcclGetRootInfo(&shared->root_info));
    meet();
    return &shared->root_info;
}

static inline void join(void) {
    if (shared) OK(HcclCommInitRootInfo(ranks, share_root_info(), rank, &comm));
    else OK(HcclCommInitClusterInfo(getenv("JUMAR_RANK_TABLE"), rank, &comm));
}

static void (*body)(void);

/* With a root info, ranks take the devices from the last down, so that the two never coincide. */
static inline int own_device(void) { return shared ? ranks - 1 - rank : rank; }

static inline void *run_rank(void *number) {
    rank = (int)(intptr_t)number;
    OK(aclrtSetDevice(own_device()));
    OK(aclrtCreateStream(&stream));
    body();
    if (comm) OK(HcclCommDestroy(comm));
    OK(aclrtDestroyStream(stream));
    OK(aclrtResetDevice(own_device()));
    return NULL;
}

static inline int run_process(intptr_t number) {
    OK(aclInit(NULL));
    run_rank((void *)number);
    return aclFinalize();
}

/* Runs `work` on a rank for each device. `how` is threads, forks or launched. */
static inline int run_ranks(const char *how, void (*work)(void)) {
    body = work;
    alarm(250);
    OK(aclrtGetDeviceCount((uint32_t *)&ranks));
    CHECK(ranks <= MAX_RANKS);
    if (IS(how, "launched")) return run_process(atoi(getenv("PMI_RANK") ?: getenv("PMIX_RANK")));

    pthread_barrierattr_t across_processes;
    pthread_barrierattr_init(&across_processes);
    pthread_barrierattr_setpshared(&across_processes, PTHREAD_PROCESS_SHARED);
    shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    OK(pthread_barrier_init(&shared->barrier, &across_processes, ranks));
    if (IS(how, "forks")) {
        for (int r = 0; r < ranks; r++)
            if (fork() == 0) exit(run_process(r));
        for (int status; wait(&status) > 0;) OK(status);
        return 0;
    }
    pthread_t threads[MAX_RANKS];
    OK(aclInit(NULL));
    for (intptr_t r = 0; r < ranks; r++) OK(pthread_create(&threads[r], NULL, run_rank, (void *)r));
    for (int r = 0; r < ranks; r++) OK(pthread_join(threads[r], NULL));
    return aclFinalize();
}
