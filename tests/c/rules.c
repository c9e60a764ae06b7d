/* The runtime's rules within one process. Argument: the name of a case. */
#include <pthread.h>
#include <signal.h>

#include "common.h"

static void *stream, *context;

static void *make_notify(void) {
    void *notify;
    OK(aclrtCreateNotify(&notify, 0));
    return notify;
}

static void *without_context(void *unused) {
    EXPECT(107002, drain(stream));
    CHECK(strstr(aclGetRecentErrMsg(), "no context"));
    CHECK(aclGetRecentErrMsg() == NULL);
    OK(aclrtSetCurrentContext(context));
    OK(drain(stream));
    return unused;
}

static void contexts(void) {
    pthread_t thread;
    EXPECT(100002, aclInit(NULL));
    OK(aclrtGetCurrentContext(&context));
    OK(pthread_create(&thread, NULL, without_context, NULL));
    OK(pthread_join(thread, NULL));

    EXPECT(107001, aclrtSetDevice(8));
    OK(aclrtSetDevice(1));
    OK(aclrtSetDevice(1));
    EXPECT(107003, drain(stream));
    OK(aclrtResetDevice(1));
    OK(aclrtDestroyNotify(make_notify()));
    OK(aclrtResetDevice(1));
    EXPECT(107002, aclrtCreateNotify(&context, 0));
    OK(aclrtSetCurrentContext(context));
}

static void forks(void) {
    int status;
    char *memory = make_blocks();
    if (fork() == 0) {
        EXPECT(107002, drain(stream));
        void *own = open_device(0);
        EXPECT(107017, drain(stream));
        EXPECT(107000, aclrtFree(memory));
        OK(finish(0, own));
        _exit(0);
    }
    wait(&status);
    OK(status);
    if (fork() == 0) _exit(*(volatile char *)memory & 0);
    wait(&status);
    CHECK(WIFSIGNALED(status) && WTERMSIG(status) == SIGSEGV);
    OK(aclrtFree(memory));
}

/* Run with devices 2, 5 and 11 visible, of two servers of 8. */
static void visible(void) {
    uint32_t count;
    int32_t physical;
    uint64_t link;
    OK(aclrtGetDeviceCount(&count));
    EXPECT(3, count);
    for (int id = 0; id < 3; id++) {
        OK(aclrtGetPhyDevIdByLogicDevId(id, &physical));
        EXPECT(((int[]){2, 5, 3})[id], physical);
    }
    EXPECT(107001, aclrtSetDevice(3));
    OK(aclrtGetDevicesTopo(0, 1, &link));
    EXPECT(ACL_RT_DEVS_TOPOLOGY_HCCS, link);
    OK(aclrtGetDevicesTopo(0, 2, &link));
    EXPECT(0, link);
    EXPECT(207021, aclrtDeviceEnablePeerAccess(2, 0));
}

static void peers(void) {
    char *here = make_blocks();
    void *other, *notify = make_notify(), *far = notify, *listed = make_notify(), *unused;
    int32_t found, pid = getpid(), is_950 = strstr(aclrtGetSocName(), "950") != NULL;
    char key[65], listed_key[65];
    OK(aclrtNotifyGetExportKey(listed, listed_key, 65, 0));
    OK(aclrtNotifySetImportPid(listed, &pid, 1));
    OK(aclrtGetCurrentContext(&context));
    OK(aclrtSetDevice(1));
    OK(aclrtCreateStreamWithConfig(&other, 0, 0));
    side = 1;
    char *there = make_blocks();
    side = 0;
    EXPECT(107000, aclrtMemcpyAsync(here + 4, 4, there, 4, ACL_MEMCPY_DEVICE_TO_DEVICE, other));
    EXPECT(107000, aclrtRecordNotify(notify, other));
    OK(aclrtDeviceEnablePeerAccess(0, 0));
    EXPECT(107000, aclrtWaitAndResetNotify(notify, other, 1));
    OK(aclrtMemcpyAsync(here + 4, 4, there, 4, ACL_MEMCPY_DEVICE_TO_DEVICE, other));

    /* A record reaches another device only by a key, which the 950 must also import. */
    EXPECT(107000, aclrtRecordNotify(notify, other));
    EXPECT(507022, aclrtNotifyImportByKey(&unused, listed_key, 2));
    OK(aclrtSetCurrentContext(context));
    OK(aclrtNotifyGetExportKey(notify, key, 65, ACL_RT_NOTIFY_EXPORT_FLAG_DISABLE_PID_VALIDATION));
    EXPECT(507022, aclrtNotifySetImportPid(notify, &pid, 1));
    OK(aclrtSetDevice(1));
    if (is_950) {
        EXPECT(107000, aclrtRecordNotify(notify, other));
        OK(aclrtNotifyImportByKey(&far, key, 2));
    }
    OK(aclrtRecordNotify(far, other));
    OK(drain(other));
    if (is_950) OK(aclrtDestroyNotify(far));

    OK(aclrtSetCurrentContext(context));
    EXPECT(107000, aclrtMemcpyAsync(there, 4, here, 4, ACL_MEMCPY_DEVICE_TO_DEVICE, stream));
    OK(aclrtWaitAndResetNotify(notify, stream, PATIENCE_S));
    OK(drain(stream));
    OK(aclrtMemcpy(here + 8, 4, here + 4, 4, ACL_MEMCPY_DEVICE_TO_DEVICE));
    OK(aclrtMemcpy(&found, 4, here + 8, 4, ACL_MEMCPY_DEVICE_TO_HOST));
    EXPECT(element(1, SOURCE, 0), found);
    OK(aclrtFree(here));
    OK(aclrtDestroyNotify(listed));
    OK(aclrtDestroyNotify(notify));

    OK(aclrtSetDevice(1));
    OK(aclrtFree(there));
    OK(aclrtDestroyStreamForce(other));
    for (int i = 0; i < 3; i++) OK(aclrtResetDevice(1));
    OK(aclrtSetCurrentContext(context));
}

static void double_it(void *value) {
    *(int32_t *)value *= 2;
    CHECK(drain(stream) != 0);
}

static void host_work(void) {
    char *memory = make_blocks();
    void *pinned, *events[2], *gate = make_notify(), *opener;
    int32_t found;
    float ms;
    OK(aclrtMallocHost(&pinned, 4));
    OK(aclrtCreateStreamWithConfig(&opener, 0, 0));
    for (int i = 0; i < 2; i++) OK(aclrtCreateEventExWithFlag(&events[i], ACL_EVENT_TIME_LINE));
    EXPECT(107006, aclrtEventElapsedTime(&ms, events[0], events[1]));
    EXPECT(107000, aclrtMemcpyAsync(pinned, 8, memory, 8, ACL_MEMCPY_DEVICE_TO_HOST, stream));
    EXPECT(107000, aclrtMemcpyAsync(pinned, 4, memory, 4, ACL_MEMCPY_HOST_TO_DEVICE, stream));
    EXPECT(107000, aclrtSynchronizeStreamWithTimeout(stream, 0));
    OK(aclrtMemcpyAsync(memory, 4, memory, 4, ACL_MEMCPY_DEVICE_TO_DEVICE, stream));
    OK(aclrtRecordEvent(events[0], stream));
    OK(aclrtWaitAndResetNotify(gate, stream, 0));
    OK(aclrtMemcpyAsync(pinned, 4, memory, 4, ACL_MEMCPY_DEVICE_TO_HOST, stream));
    OK(aclrtLaunchHostFunc(stream, double_it, pinned));
    OK(aclrtMemcpyAsync(memory, 4, pinned, 4, ACL_MEMCPY_HOST_TO_DEVICE, stream));
    OK(aclrtRecordEvent(events[1], stream));
    EXPECT(507006, aclrtEventElapsedTime(&ms, events[0], events[1]));
    OK(aclrtRecordNotify(gate, opener));
    /* A copy to pageable memory is done when its call returns. */
    OK(aclrtMemcpyAsync(&found, 4, memory, 4, ACL_MEMCPY_DEVICE_TO_HOST, stream));
    EXPECT(2 * element(0, SOURCE, 0), found);
    OK(aclrtEventElapsedTime(&ms, events[0], events[1]));
    CHECK(ms > 0);
    for (int i = 0; i < 2; i++) OK(aclrtDestroyEvent(events[i]));
    OK(aclrtDestroyStreamForce(opener));
    OK(aclrtDestroyNotify(gate));
    CHECK(aclrtFree(pinned) != 0);
    OK(aclrtFreeHost(pinned));
    OK(aclrtFree(memory));
}

static void counts(void) {
    void *count, *waiter;
    int32_t status;
    OK(aclrtCntNotifyCreate(&count, 0));
    OK(aclrtCreateStreamWithConfig(&waiter, 0, 0));
    aclrtCntNotifyWaitInfo until = {0};
    until.mode = ACL_RT_CNT_NOTIFY_WAIT_BIGGER_MODE, until.value = 6;
    aclrtCntNotifyRecordInfo add = {0};
    add.mode = ACL_RT_CNT_NOTIFY_RECORD_ADD_MODE, add.value = 3;
    OK(aclrtCntNotifyWaitWithTimeout(count, waiter, &until));
    for (int i = 0; i < 3; i++) {
        EXPECT(507046, aclrtSynchronizeStreamWithTimeout(waiter, 5));
        OK(aclrtCntNotifyRecord(count, stream, &add));
        OK(drain(stream));
    }
    OK(drain(waiter));
    OK(aclrtStreamQuery(waiter, &status));
    EXPECT(ACL_STREAM_STATUS_COMPLETE, status);
    OK(aclrtDestroyStreamForce(waiter));
    OK(aclrtCntNotifyDestroy(count));
}

static void *blocked(void *unused) {
    OK(aclrtSetCurrentContext(context));
    EXPECT(107023, aclrtSynchronizeStreamWithTimeout(stream, -1));
    return unused;
}

/* Run with a short patience for a full stream. */
static void full_stream(void) {
    void *notify = make_notify();
    int32_t status, code, queued = 0;
    pthread_t thread;
    OK(aclrtRecordNotify(notify, stream));
    OK(drain(stream));
    OK(aclrtNotifyBatchReset(&notify, 1));
    while ((code = aclrtWaitAndResetNotify(notify, stream, 0)) == 0) queued++;
    EXPECT(ACL_ERROR_RT_STREAM_TASK_FULL, code);
    /* The 910B's queue has 2048 slots, of which one stays free. */
    EXPECT(2047, queued);
    OK(aclrtStreamQuery(stream, &status));
    EXPECT(ACL_STREAM_STATUS_NOT_READY, status);
    OK(aclrtGetCurrentContext(&context));
    OK(pthread_create(&thread, NULL, blocked, NULL));
    usleep(20000);
    OK(aclrtStreamAbort(stream));
    OK(pthread_join(thread, NULL));
    OK(aclrtDestroyNotify(notify));
}

static uint32_t heard[4];
static _Atomic int calls;

static void on_failure(void *info) {
    heard[0] = aclrtGetDeviceIdFromExceptionInfo(info);
    heard[1] = aclrtGetStreamIdFromExceptionInfo(info);
    heard[2] = aclrtGetTaskIdFromExceptionInfo(info);
    heard[3] = aclrtGetErrorCodeFromExceptionInfo(info);
    calls++;
}

static void fault(void) {
    char *memory = make_blocks();
    void *failing;
    int32_t id;
    uint32_t task;
    OK(rtRegTaskFailCallbackByModule("test", on_failure));
    OK(aclrtCreateStreamWithConfig(&failing, 0, 0));
    OK(aclrtStreamGetId(failing, &id));
    OK(aclrtSetStreamFailureMode(failing, ACL_STOP_ON_FAILURE));
    OK(aclrtSetStreamFailureMode(failing, ACL_STOP_ON_FAILURE));
    EXPECT(207000, aclrtSetStreamFailureMode(failing, ACL_CONTINUE_ON_FAILURE));
    OK(aclrtMemcpyAsync(memory, 4, memory + 4, 4, ACL_MEMCPY_DEVICE_TO_DEVICE, failing));
    OK(aclrtMemcpyAsync(memory, 8, memory + ALL_BYTES - 4, 8, ACL_MEMCPY_DEVICE_TO_DEVICE, failing));
    OK(aclrtGetThreadLastTaskId(&task));
    /* The callback comes although nobody asks. */
    while (calls == 0) usleep(1000);
    EXPECT(507013, drain(failing));
    CHECK(calls == 1 && heard[0] == 0 && heard[1] == (uint32_t)id && heard[2] == task);
    EXPECT(507013, heard[3]);
    EXPECT(507013, aclrtMemcpyAsync(memory, 4, memory + 4, 4, ACL_MEMCPY_DEVICE_TO_DEVICE, stream));
    OK(aclrtDestroyStreamForce(failing));
    OK(aclrtFree(memory));
}

static void late(void) {
    void *notify = make_notify(), *waiter;
    OK(aclrtCreateStreamWithConfig(&waiter, 0, 0));
    OK(aclrtWaitAndResetNotify(notify, waiter, 1));
    EXPECT(107020, drain(waiter));
    OK(aclrtDestroyStreamForce(waiter));
    OK(aclrtDestroyNotify(notify));
}

static void leak(void) { make_blocks(); }

static void leak_and_exit(void) {
    make_notify();
    exit(0);
}

static void hang(void) {
    make_blocks();
    printf("%d\n", getpid());
    fflush(stdout);
    pause();
}

/* Prints the code of each call. */
static int set_up(void) {
    void *memory = NULL, *notify = NULL;
    printf("%d", aclInit(NULL));
    printf(" %d", aclrtSetDevice(0));
    printf(" %d", aclrtMalloc(&memory, 4, 0));
    if (memory) OK(aclrtFree(memory));
    printf(" %d", aclrtCreateNotify(&notify, 0));
    if (notify) OK(aclrtDestroyNotify(notify));
    return 0;
}

int main(int argc, char **argv) {
    CHECK(argc == 2);
    alarm(2 * PATIENCE_S);
    if (!strcmp(argv[1], "set_up")) return set_up();
    stream = open_device(0);
#define CASE(name) if (!strcmp(argv[1], #name)) return name(), finish(0, stream);
    CASE(contexts) CASE(forks) CASE(visible) CASE(peers) CASE(host_work) CASE(counts)
    CASE(full_stream) CASE(fault) CASE(late) CASE(leak) CASE(leak_and_exit) CASE(hang)
    return 71;
}
