/* What the test programs share. The test writes tables.h from the measured tables, so nothing here
 * comes from jumar's own headers or structs. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tables.h"

#define EXPECT(expected, found) expect(expected, found, #found, __FILE__, __LINE__)
#define OK(call) EXPECT(0, call)
#define CHECK(condition) EXPECT(1, !!(condition))
#define PATIENCE_S 100
#define COUNT 1000

static inline void expect(int64_t expected, int64_t found, const char *what, const char *file,
                          int line) {
    if (found == expected) return;
    fprintf(stderr, "%s:%d: %s gave %lld, not %lld\n", file, line, what, (long long)found,
            (long long)expected);
    _exit(70);
}

/* Which of the two processes this is, and its socket to the other. */
static int side, line;

static inline void start_two_processes(void) {
    int ends[2];
    OK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends));
    side = fork() == 0;
    line = ends[side];
    close(ends[!side]);
    alarm(2 * PATIENCE_S);
}

static inline void swap(const void *own, void *peer, size_t len) {
    EXPECT(len, write(line, own, len));
    EXPECT(len, recv(line, peer, len, MSG_WAITALL));
}

static inline void meet(void) {
    char byte = 0;
    swap(&byte, &byte, 1);
}

static inline void *open_device(int device) {
    void *stream;
    OK(aclInit(NULL));
    OK(aclrtSetDevice(device));
    OK(aclrtCreateStreamWithConfig(&stream, 0, ACL_STREAM_FAST_LAUNCH | ACL_STREAM_FAST_SYNC));
    return stream;
}

static inline int drain(void *stream) {
    return aclrtSynchronizeStreamWithTimeout(stream, 1000 * PATIENCE_S);
}

static inline int finish(int device, void *stream) {
    int status = 0;
    OK(aclrtDestroyStreamForce(stream));
    OK(aclrtResetDevice(device));
    OK(aclFinalize());
    if (side == 0) wait(&status);
    return status != 0;
}

static inline RaInitConfig attach(int device) {
    rtProcExtParam parameter = {0};
    parameter.paramInfo = "--hdcType=18", parameter.paramLen = 12;
    rtNetServiceOpenArgs args = {0};
    args.extParamList = &parameter, args.extParamCnt = 1;
    RaInitConfig config = {0};
    OK(aclrtGetPhyDevIdByLogicDevId(device, (int32_t *)&config.phyId));
    config.nicPosition = 1, config.hdcType = 18, config.enableHdcAsync = true;
    CHECK(RaInit(&config) != 0);
    OK(rtOpenNetService(&args));
    OK(RaInit(&config));
    EXPECT(328002, RaInit(&config));
    return config;
}

/* Each process has four blocks of COUNT elements: its source, and one that the peer writes, one
 * that it reads into, and one that the peer reduces into. */
enum { SOURCE, WRITTEN, READ, REDUCED, BLOCKS };
enum { BLOCK_BYTES = COUNT * sizeof(int32_t), ALL_BYTES = BLOCKS * BLOCK_BYTES };

static inline int32_t element(int of_side, int block, int index) {
    return 1000003 * (of_side + 1) + 10007 * block + 7 * index;
}

static inline char *make_blocks(void) {
    int32_t values[BLOCKS][COUNT];
    for (int block = 0; block < BLOCKS; block++)
        for (int i = 0; i < COUNT; i++) values[block][i] = element(side, block, i);
    void *memory;
    OK(aclrtMalloc(&memory, ALL_BYTES, ACL_MEM_MALLOC_HUGE_FIRST));
    OK(aclrtMemcpy(memory, ALL_BYTES, values, ALL_BYTES, ACL_MEMCPY_HOST_TO_DEVICE));
    return memory;
}

static inline void check_blocks(const void *memory) {
    int32_t values[BLOCKS][COUNT];
    OK(aclrtMemcpy(values, ALL_BYTES, memory, ALL_BYTES, ACL_MEMCPY_DEVICE_TO_HOST));
    for (int i = 0; i < COUNT; i++) {
        int32_t sent = element(!side, SOURCE, i);
        EXPECT(element(side, SOURCE, i), values[SOURCE][i]);
        EXPECT(sent, values[WRITTEN][i]);
        EXPECT(sent, values[READ][i]);
        EXPECT(sent + element(side, REDUCED, i), values[REDUCED][i]);
    }
}
