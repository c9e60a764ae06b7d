/* HCCL's rules, and what breaking them gives. Usage: hccl_rules CASE threads|forks */
#include <signal.h>

#include "ranks.h"

static int is_950(void) { return strstr(aclrtGetSocName(), "Ascend950") != NULL; }

/* All-reduces rank + 1, and checks the sum. */
static void check_works(HcclComm on) {
    int32_t value = rank + 1, *data = allocate(4);
    upload(data, &value, 4);
    OK(HcclAllReduce(data, data, 1, I32, SUM, on, stream));
    OK(aclrtSynchronizeStream(stream));
    download(&value, data, 4);
    EXPECT(ranks * (ranks + 1) / 2, value);
    OK(aclrtFree(data));
}

static void *call_without_a_device(void *handles) {
    EXPECT(HCCL_E_RUNTIME, HcclBarrier(((void **)handles)[0], ((void **)handles)[1]));
    return NULL;
}

/* Only rank 0 is refused, so a refused call that queued anything would spoil the last one. */
static void arguments(void) {
    join();
    if (rank == 0) {
        char *data = allocate(64), *freed = allocate(64), host[64];
        OK(aclrtFree(freed));
#define REDUCE(from, to, count) HcclAllReduce(from, to, count, I32, SUM, comm, stream)
        OK(HcclAllReduce(NULL, NULL, 0, 99, 99, NULL, NULL));
        EXPECT(HCCL_E_PTR, REDUCE(NULL, data, 1));
        EXPECT(HCCL_E_PTR, HcclBarrier(NULL, stream));
        EXPECT(HCCL_E_PTR, HcclBarrier(comm, NULL));
        EXPECT(HCCL_E_PARA, HcclBarrier(stream, stream));
        EXPECT(HCCL_E_PARA, REDUCE(host, data, 1));
        EXPECT(HCCL_E_PARA, REDUCE(data, freed, 1));
        EXPECT(HCCL_E_PARA, REDUCE(data + 1, data + 32, 1));
        EXPECT(HCCL_E_PARA, REDUCE(data, data + 4, 2));
        EXPECT(HCCL_E_PARA, REDUCE(data, data, (uint64_t)-1));
        EXPECT(HCCL_E_PARA, HcclAllGather(data, data + 32, 8, I32, comm, stream));
        EXPECT(HCCL_E_PARA, HcclBroadcast(data, 1, I32, ranks, comm, stream));
        EXPECT(HCCL_E_PARA, HcclAlltoAll(data, 1, I32, data, 1, I32, comm, stream));
        EXPECT(HCCL_E_NOT_SUPPORT, HcclSend(data, 1, I32, 0, comm, stream));
        EXPECT(HCCL_E_NOT_SUPPORT, HcclGroupEnd());
        EXPECT(HCCL_E_NOT_SUPPORT, HcclCommSuspend(comm));

        pthread_t thread;
        void *handles[] = {comm, stream}, *foreign;
        OK(pthread_create(&thread, NULL, call_without_a_device, handles));
        OK(pthread_join(thread, NULL));
        OK(aclrtSetDevice(0));
        OK(aclrtCreateStream(&foreign));
        char *far = allocate(64);
        EXPECT(HCCL_E_RUNTIME, HcclBarrier(comm, foreign));
        OK(aclrtSetDevice(own_device()));
        EXPECT(HCCL_E_PARA, REDUCE(far, data, 1));
        OK(aclrtFree(far) ?: aclrtFree(data) ?: aclrtResetDevice(own_device()));
        OK(aclrtSetDevice(0) ?: aclrtDestroyStream(foreign));
        OK(aclrtResetDevice(0) ?: aclrtResetDevice(0));
        OK(aclrtSetDevice(own_device()) ?: aclrtResetDevice(own_device()));
    }
    check_works(comm);
    OK(HcclCommDestroy(comm));
    if (rank == 0) EXPECT(HCCL_E_PARA, HcclCommDestroy(comm));
    comm = NULL;
}

/* Prints, for each type's number, what is taken: M for moving, then the operators' numbers. */
static void types(void) {
    join();
    void *data = allocate(64);
    uint64_t one = 1, zero = 0;
    for (int type = 0; type <= 18; type++) {
        printf("%d:%s", type, HcclBroadcast(data, 1, type, 0, comm, stream) ? "" : "M");
        for (int op = 0; op <= 4; op++)
            if (!HcclAllReduce(data, data, 1, type, op, comm, stream)) printf("%d", op);
        printf("/");
        for (int op = 0; op <= 4; op++)
            if (!HcclReduceScatterV(data, &one, &zero, data, 1, type, op, comm, stream))
                printf("%d", op);
        printf(" ");
    }
    OK(aclrtSynchronizeStream(stream) ?: aclrtFree(data));
}

static void configs(void) {
    HcclCommConfig config;
    char name[COMM_NAME_MAX_LENGTH];
    HcclComm other;
    const HcclRootInfo *info = share_root_info(), blank = {{0}};
#define INIT() HcclCommInitRootInfoConfig(ranks, info, rank, &config, &comm)
    EXPECT(HCCL_E_PARA, HcclCommInitRootInfo(ranks, &blank, rank, &comm));
    EXPECT(HCCL_E_PARA, HcclCommInitRootInfo(ranks, info, ranks, &comm));
    EXPECT(HCCL_E_OPEN_FILE_FAILURE, HcclCommInitClusterInfo("no-such-table.json", 0, &comm));
    memset(&config, 0, sizeof config);
    EXPECT(HCCL_E_PARA, INIT());
    HcclCommConfigInit(&config);
    strcpy(config.hcclCommName, "world");
    config.aclGraphZeroCopyEnable = 2;
    EXPECT(HCCL_E_PARA, INIT());
    /* That field came with version 7, and ends at byte 313. */
    const uint32_t version = 6;
    const uint64_t size = 312;
    if (rank) memcpy(config.reserved + 12, &version, 4);
    else memcpy(config.reserved, &size, 8);
    OK(INIT());
    EXPECT(HCCL_E_PARA, HcclCommInitRootInfoConfig(ranks, info, rank, &config, &other));
    OK(HcclGetCommName(comm, name) ?: strcmp(name, "world"));
    OK(HcclCommGetHandleWithName("world", &other));
    CHECK(other == comm);
    check_works(comm);

    HcclConfigValue value = {2};
    EXPECT(is_950() ? 10 : 12, HcclGetCommConfigCapability());
    OK(HcclSetConfig(HCCL_DETERMINISTIC, value) ?: HcclGetConfig(HCCL_DETERMINISTIC, &value));
    EXPECT(is_950() ? 1 : 2, value.value);
    CHECK(IS(HcclGetErrorString(21), "error cqe") && IS(HcclGetErrorString(99), "unknown error"));
}

/* One thread makes every rank's communicator in both ways, and calls for all. */
static void alone(void) {
    if (rank) return;
    HcclComm comms[2][MAX_RANKS];
    HcclRootInfo info;
    aclrtStream streams[MAX_RANKS];
    int32_t ids[MAX_RANKS], *data[MAX_RANKS];
    OK(HcclGetRootInfo(&info) ?: HcclGroupStart());
    for (int r = 0; r < ranks; r++) {
        OK(aclrtSetDevice(ids[r] = r));
        OK(aclrtCreateStream(&streams[r]));
        upload(data[r] = allocate(4), &r, 4);
        OK(HcclCommInitRootInfo(ranks, &info, r, &comms[0][r]));
    }
    OK(HcclGroupEnd());
    OK(HcclCommInitAll(ranks, ids, comms[1]));
    for (int r = 0; r < ranks; r++) {
        OK(aclrtSetDevice(r) ?: aclrtResetDevice(r));
        OK(HcclAllReduce(data[r], data[r], 1, I32, SUM, comms[0][r], streams[r]));
        OK(HcclGroupStart());
        HcclResult grouped = HcclAllReduce(data[r], data[r], 1, I32, SUM, comms[1][r], streams[r]);
        EXPECT(is_950() ? HCCL_E_NOT_SUPPORT : HCCL_SUCCESS, grouped);
        OK(HcclGroupEnd());
        if (grouped) OK(HcclAllReduce(data[r], data[r], 1, I32, SUM, comms[1][r], streams[r]));
    }
    for (int r = 0, sum; r < ranks; r++) {
        OK(aclrtSetDevice(r) ?: aclrtResetDevice(r));
        OK(aclrtSynchronizeStream(streams[r]));
        download(&sum, data[r], 4);
        EXPECT(ranks * ranks * (ranks - 1) / 2, sum);
        OK(HcclCommDestroy(comms[0][r]) ?: HcclCommDestroy(comms[1][r]));
        OK(aclrtFree(data[r]) ?: aclrtDestroyStream(streams[r]));
        OK(aclrtResetDevice(r));
    }
    OK(aclrtSetDevice(own_device()) ?: aclrtResetDevice(own_device()));
}

/* A stream that waits for an event takes more operators than its ring holds, and runs none. */
static void events(void) {
    enum { CALLS = 1500 };
    aclrtEvent gate, start, end, reusable;
    aclrtEventRecordedStatus status;
    aclrtStream second;
    int32_t value = rank + 1, *data = allocate(8);
    float ms;
    join();
    OK(aclrtCreateStream(&second) ?: aclrtCreateEventWithFlag(&gate, ACL_EVENT_SYNC));
    OK(aclrtCreateEvent(&start) ?: aclrtCreateEvent(&end));
    OK(aclrtCreateEventExWithFlag(&reusable, ACL_EVENT_SYNC));
    upload(data, &value, 4);
    for (int round = 0; round < 2; round++) {
        OK(aclrtMemset(data + 1, 4, 0xff, 4));
        OK(aclrtStreamWaitEvent(stream, gate));
        OK(aclrtResetEvent(gate, stream));
        OK(aclrtRecordEvent(start, stream));
        for (int i = 0; i < (round ? 10 : CALLS); i++)
            OK(HcclAllReduce(data, data + 1, 1, I32, SUM, comm, stream));
        OK(aclrtRecordEvent(end, stream));
        EXPECT(ACL_ERROR_RT_STREAM_SYNC_TIMEOUT, aclrtSynchronizeStreamWithTimeout(stream, 20));
        OK(aclrtQueryEventStatus(start, &status));
        EXPECT(ACL_EVENT_RECORDED_STATUS_NOT_READY, status);
        download(&value, data + 1, 4);
        EXPECT(-1, value);
        meet();
        OK(aclrtRecordEvent(gate, second));
        OK(aclrtSynchronizeEvent(end));
        download(&value, data + 1, 4);
        EXPECT(ranks * (ranks + 1) / 2, value);
        OK(aclrtEventElapsedTime(&ms, start, end));
        CHECK(ms > 0);
    }
    /* This kind holds a stream only for a record that was made before. */
    OK(aclrtStreamWaitEvent(second, reusable));
    OK(HcclAllReduce(data + 1, data + 1, 1, I32, SUM, comm, stream));
    OK(aclrtRecordEvent(reusable, stream));
    OK(aclrtStreamWaitEvent(second, reusable));
    OK(aclrtMemcpyAsync(data, 4, data + 1, 4, ACL_MEMCPY_DEVICE_TO_DEVICE, second));
    OK(aclrtSynchronizeStream(second));
    download(&value, data, 4);
    EXPECT(ranks * ranks * (ranks + 1) / 2, value);
    OK(aclrtDestroyEvent(gate) ?: aclrtDestroyEvent(start) ?: aclrtDestroyEvent(end));
    OK(aclrtDestroyEvent(reusable) ?: aclrtDestroyStream(second) ?: aclrtFree(data));
}

/* Prints the milliseconds between two events around an all-gather of 8 MiB a rank. */
static void timing(void) {
    enum { BYTES = 8 << 20 };
    aclrtEvent gate, start, end;
    aclrtStream second;
    void *from = allocate(BYTES), *to = allocate((size_t)ranks * BYTES);
    float ms;
    join();
    OK(aclrtCreateEvent(&gate) ?: aclrtCreateEvent(&start) ?: aclrtCreateEvent(&end));
    OK(aclrtCreateStream(&second));
    /* Links are made, and all ranks have queued their work, before any of it runs. */
    OK(HcclAllGather(from, to, BYTES, HCCL_DATA_TYPE_INT8, comm, stream));
    OK(HcclBarrier(comm, stream) ?: aclrtSynchronizeStream(stream));
    OK(aclrtStreamWaitEvent(stream, gate));
    OK(HcclBarrier(comm, stream));
    OK(aclrtRecordEvent(start, stream));
    OK(HcclAllGather(from, to, BYTES, HCCL_DATA_TYPE_INT8, comm, stream));
    OK(aclrtRecordEvent(end, stream));
    meet();
    OK(aclrtRecordEvent(gate, second) ?: aclrtSynchronizeDevice());
    OK(aclrtEventElapsedTime(&ms, start, end));
    printf("%f\n", ms);
    OK(aclrtDestroyEvent(gate) ?: aclrtDestroyStream(second));
    OK(aclrtDestroyEvent(start) ?: aclrtDestroyEvent(end) ?: aclrtFree(from) ?: aclrtFree(to));
}

/* A call that fails in flight says so itself, or else its stream does. Then every call does. */
static void expect_failure(HcclResult result, HcclResult code, HcclResult reported) {
    HcclResult found = HCCL_E_RESERVED;
    if (result) EXPECT(code, result);
    else CHECK(aclrtSynchronizeStream(stream) != 0);
    EXPECT(code, HcclBarrier(comm, stream));
    OK(HcclGetCommAsyncError(comm, &found));
    EXPECT(is_950() ? HCCL_E_RESERVED : reported, found);
}

static void disagreement(void) {
    join();
    for (int i = 0; i < 3; i++) check_works(comm);
    void *data = allocate(64);
    meet();
    expect_failure(REDUCE(data, data, rank == 2 ? 5 : 4), HCCL_E_PARA, HCCL_E_PARA);
    OK(aclrtFree(data));
}

static void lateness(void) {
    HcclCommConfig config;
    HcclCommConfigInit(&config);
    config.hcclExecTimeOut = 1;
    OK(HcclCommInitRootInfoConfig(ranks, share_root_info(), rank, &config, &comm));
    meet();
    if (rank != 1) expect_failure(HcclBarrier(comm, stream), HCCL_E_TIMEOUT, HCCL_E_REMOTE);
    meet();
}

static void death(void) {
    join();
    check_works(comm);
    meet();
    if (rank == 1) _exit(0);
    expect_failure(HcclBarrier(comm, stream), HCCL_E_REMOTE, HCCL_E_REMOTE);
}

/* Rank 0 frees its input before the others have called. */
static void freed(void) {
    join();
    void *from = allocate(4), *to = allocate(4);
    if (rank) meet();
    HcclResult result = REDUCE(from, to, 1);
    if (rank == 0) OK(aclrtFree(from)), meet();
    expect_failure(result, HCCL_E_REMOTE, HCCL_E_REMOTE);
    OK((rank ? aclrtFree(from) : 0) ?: aclrtFree(to));
}

static void cycle(void) {
    join();
    void *data = allocate(4);
    OK(HcclSend(data, 1, I32, rank ^ 1, comm, stream));
    expect_failure(HcclRecv(data, 1, I32, rank ^ 1, comm, stream), HCCL_E_TIMEOUT, HCCL_E_REMOTE);
    OK(aclrtFree(data));
}

static void absence(void) {
    const HcclRootInfo *info = share_root_info();
    if (rank != 2) EXPECT(HCCL_E_TIMEOUT, HcclCommInitRootInfo(ranks, info, rank, &comm));
}

static void clashes(void) {
    HcclCommConfig config;
    HcclCommConfigInit(&config);
    config.hcclBufferSize = rank == 1 ? 50 : 200;
    EXPECT(HCCL_E_PARA, HcclCommInitRootInfoConfig(ranks, share_root_info(), rank, &config, &comm));
    EXPECT(HCCL_E_PARA, HcclCommInitRootInfo(ranks, share_root_info(), rank ? rank : 1, &comm));
    if (rank == 0) OK(aclrtSetDevice(0));
    EXPECT(HCCL_E_PARA, HcclCommInitRootInfo(ranks, share_root_info(), rank, &comm));
    if (rank == 0) OK(aclrtResetDevice(0) ?: aclrtSetDevice(own_device()));
    if (rank == 0) OK(aclrtResetDevice(own_device()));
    /* Destroying waits for nobody: rank 0 is done before the others begin. */
    join();
    check_works(comm);
    if (rank == 0) OK(HcclCommDestroy(comm)), comm = NULL;
    meet();
}

/* Each rank receives in the opposite order to its peer's sends. */
static void sorted(void) {
    int32_t values[6] = {10 + rank, 20 + rank, 30 + rank}, *data = allocate(24);
    const uint32_t peer = rank ^ 1;
    HcclSendRecvItem items[] = {{HCCL_SEND, data, 1, I32, peer},
                                {HCCL_SEND, data + 1, 2, I32, peer},
                                {HCCL_RECV, data + 3, 2, I32, peer},
                                {HCCL_RECV, data + 5, 1, I32, peer}};
    join();
    upload(data, values, 24);
    OK(HcclBatchSendRecv(items, 4, comm, stream) ?: aclrtSynchronizeStream(stream));
    download(values, data, 24);
    CHECK(values[3] == 20 + peer && values[4] == 30 + peer && values[5] == 10 + peer);
    OK(aclrtFree(data));
}

/* Reads a result without synchronising. */
static void haste(void) {
    int32_t value = rank, *data = allocate(8);
    join();
    check_works(comm);
    upload(data, &value, 4);
    upload(data + 1, &value, 4);
    /* A poll in the background can happen to order one read, but not them all. */
    for (int round = 0; round < 100; round++) {
        OK(HcclAllReduce(data, data + 1, 1, I32, SUM, comm, stream));
        aclrtMemcpy(&value, 4, data + 1, 4, ACL_MEMCPY_DEVICE_TO_HOST);
        if (aclrtSynchronizeStream(stream)) break;
    }
    OK(aclrtFree(data));
}

/* Rank 0 reads while its call still waits for rank 1, so no engine has run yet. */
static void early(void) {
    int32_t value = 1, *data = allocate(8);
    join();
    upload(data, &value, 4);
    upload(data + 1, &value, 4);
    if (rank == 1) meet();
    OK(HcclAllReduce(data, data + 1, 1, I32, SUM, comm, stream));
    if (rank == 0) {
        download(&value, data, 4);
        CHECK(aclrtMemcpy(&value, 4, data + 1, 4, ACL_MEMCPY_DEVICE_TO_HOST) != 0);
        meet();
    }
    aclrtSynchronizeStream(stream);
    aclrtFree(data);
}

/* Odd ranks make two sub-communicators in the other order, and use them in the other in a group. */
static void twins(void) {
    HcclComm parts[2];
    HcclCommConfig config;
    uint32_t all[] = {0, 1};
    int32_t values[] = {1 + rank, 100 + 100 * rank}, *data = allocate(8);
    join();
    HcclCommConfigInit(&config);
    for (int i = 0; i < 2; i++)
        OK(HcclCreateSubCommConfig(&comm, 2, all, 1 + (i ^ rank), rank, &config, &parts[i ^ rank]));
    upload(data, values, 8);
    for (int i = 0; i < 2; i++) OK(HcclAllReduce(data + i, data + i, 1, I32, SUM, parts[i], stream));
    OK(aclrtSynchronizeStream(stream));
    download(values, data, 8);
    CHECK(values[0] == 3 && values[1] == 300);

    OK(HcclGroupStart());
    OK(HcclSend(data + rank, 1, I32, !rank, parts[rank], stream));
    OK(HcclRecv(data + !rank, 1, I32, !rank, parts[!rank], stream));
    OK(HcclGroupEnd() ?: aclrtSynchronizeStream(stream));
    OK(HcclCommDestroy(parts[0]) ?: HcclCommDestroy(parts[1]) ?: aclrtFree(data));
}

/* Each wait behind a reset needs a record of its own. */
static void resets(void) {
    aclrtEvent gate;
    aclrtStream second;
    OK(aclrtCreateStream(&second) ?: aclrtCreateEventWithFlag(&gate, ACL_EVENT_SYNC));
    for (int i = 0; i < 2; i++) OK(aclrtStreamWaitEvent(stream, gate) ?: aclrtResetEvent(gate, stream));
    OK(aclrtRecordEvent(gate, second) ?: aclrtSynchronizeStream(second));
    EXPECT(ACL_ERROR_RT_STREAM_SYNC_TIMEOUT, aclrtSynchronizeStreamWithTimeout(stream, 20));
    OK(aclrtRecordEvent(gate, second) ?: aclrtSynchronizeStream(stream));
    OK(aclrtDestroyEvent(gate) ?: aclrtDestroyStream(second));
}

/* A rank ends as soon as it has joined. */
static void bolt(void) {
    join();
    if (rank == 1) _exit(0);
    CHECK(HcclBarrier(comm, stream) ?: aclrtSynchronizeStream(stream));
}

static void works(void) { join(), check_works(comm); }

/* The first process dies while the ranks that it forked live on. */
static void orphans(void) {
    join();
    printf("%d\n", getpid());
    fflush(stdout);
    meet();
    if (rank == 0) kill(getppid(), SIGKILL);
    sleep(200);
    puts("outlived the program");
}

int main(int argc, char **argv) {
#define CASE(name) if (IS(argv[1], #name)) return run_ranks(argv[2], name);
    CASE(arguments) CASE(types) CASE(configs) CASE(alone) CASE(events) CASE(timing) CASE(works)
    CASE(disagreement) CASE(lateness) CASE(death) CASE(absence) CASE(clashes) CASE(orphans)
    CASE(sorted) CASE(haste) CASE(early) CASE(twins) CASE(resets) CASE(bolt)
    CASE(freed) CASE(cycle)
    return 2;
}
