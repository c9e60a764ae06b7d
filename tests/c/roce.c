/* Two processes move data over RoCE. Arguments: the second's device, and "bad-key" to end with a
 * request that the peer refuses. */
#include "common.h"

enum { UNFINISHED = 32765 };

static void *nic, *pair, *stream;

static uint32_t register_range(uint64_t addr, uint64_t len, void **handle) {
    MrInfoT info = {0};
    info.addr = (void *)addr, info.size = len, info.access = 7;
    OK(RaRegisterMr(nic, &info, handle));
    return info.rkey;
}

static WrInfo request(uint32_t op, uint64_t here, uint32_t lkey, uint64_t there, uint32_t rkey,
                      uint32_t len) {
    WrInfo made = {0};
    made.op = op, made.sendFlags = RA_SEND_SIGNALED, made.dstAddr = there, made.rkey = rkey;
    made.memList.addr = here, made.memList.len = len, made.memList.lkey = lkey;
    return made;
}

/* Posts, and rings for whatever was taken. */
static int send_all(WrInfo *requests, uint32_t count, uint32_t *done) {
    static SendWrRsp responses[UNFINISHED + 1];
    *done = 0;
    int code = RaSendNormalWrlist(pair, requests, responses, count, done);
    if (*done == 0) return code;
    DbInfo bell = responses[*done - 1].db;
    EXPECT(107000, rtRDMADBSend(bell.dbIndex ^ 1 << 16, bell.dbInfo, stream));
    OK(rtRDMADBSend(bell.dbIndex, bell.dbInfo, stream));
    return code;
}

int main(int argc, char **argv) {
    start_two_processes();
    int device = side * atoi(argv[1]);
    stream = open_device(device);
    RaInitConfig service = attach(device);
    char *memory = make_blocks();
    struct {
        TypicalQp pair;
        uint64_t memory, notify;
        uint32_t memory_key, notify_key;
    } own = {.memory = (uintptr_t)memory}, peer;

    RaGetIfattr which = {0};
    which.phyId = service.phyId, which.nicPosition = 1;
    InterfaceInfo interface = {0};
    uint32_t count, done;
    OK(RaGetIfnum(&which, &count));
    EXPECT(1, count);
    OK(RaGetIfaddrs(&which, &interface, &count));
    RdevInitInfo init = {0};
    init.mode = NETWORK_OFFLINE, init.notifyType = NOTIFY, init.enabled2mbLite = true;
    rdev port = {0};
    port.phyId = service.phyId, port.family = interface.family;
    EXPECT(-19, RaRdevGetHandle(service.phyId, &nic));
    EXPECT(HCCP_EINVALIDIPS, RaRdevInitV2(init, port, &nic));
    port.localIp = interface.ifaddr.ip;
    OK(RaRdevInitV2(init, port, &nic));

    void *notifies[3], *regions[2];
    uint64_t base, len, offset, drained_at;
    OK(RaGetNotifyBaseAddr(nic, &base, &len));
    own.notify_key = register_range(base, len, &regions[0]);
    own.memory_key = register_range(own.memory, ALL_BYTES, &regions[1]);
    /* An atomic write needs a multiple of 8, which one of two neighbours is. */
    for (int i = 0; i < 3; i++) OK(aclrtCreateNotify(&notifies[i], 0));
    OK(rtNotifyGetAddrOffset(notifies[0], &offset));
    void *notify = notifies[offset % 8 != 0];
    OK(rtNotifyGetAddrOffset(notify, &offset));
    OK(rtNotifyGetAddrOffset(notifies[2], &drained_at));
    own.notify = base + offset;
    OK(RaTypicalQpCreate(nic, 0, 2, &own.pair, &pair));
    swap(&own, &peer, sizeof own);
    EXPECT(ROCE_EOPENSRC, RaTypicalQpModify(pair, &own.pair, &peer.pair));
    own.pair.tc = 132, own.pair.sl = 4, own.pair.retryCnt = 7, own.pair.retryTime = 20;
    OK(RaTypicalQpModify(pair, &own.pair, &peer.pair));
    OK(RaTypicalQpModify(pair, &own.pair, &peer.pair));
    meet();

    static WrInfo requests[UNFINISHED + 1];
    uint32_t key = own.memory_key, peer_key = peer.memory_key;
    requests[0] = request(RA_WR_RDMA_WRITE, own.memory, key, peer.memory + WRITTEN * BLOCK_BYTES,
                          peer_key, BLOCK_BYTES);
    requests[1] = request(RA_WR_RDMA_READ, own.memory + READ * BLOCK_BYTES, key, peer.memory,
                          peer_key, BLOCK_BYTES);
    requests[2] = request(RA_WR_RDMA_REDUCE_WRITE, own.memory, key,
                          peer.memory + REDUCED * BLOCK_BYTES, peer_key, BLOCK_BYTES);
    requests[2].aux.dataType = RDMA_REDUCE_DATA_INT32;
    requests[2].aux.reduceType = RDMA_REDUCE_OP_SUM;
    requests[3] = request(RA_WR_RDMA_ATOMIC_WRITE, own.memory, key, peer.notify, peer.notify_key, 4);
    requests[3].immData = 1;
    /* The drain reads an odd element of the peer's source into a notify. */
    WrInfo drain_read = request(RA_WR_RDMA_READ, base + drained_at, own.notify_key,
                                peer.memory + 4 * (element(!side, SOURCE, 0) % 2 == 0), peer_key, 4);
    drain_read.sendFlags |= RA_SEND_FENCE;
    requests[4] = drain_read;
    OK(send_all(requests, 5, &done));
    OK(aclrtWaitAndResetNotify(notifies[2], stream, PATIENCE_S));
    OK(aclrtWaitAndResetNotify(notify, stream, PATIENCE_S));
    OK(drain(stream));
    check_blocks(memory);
    meet();

    /* Three times round the ring, whose doorbell index wraps after two. */
    WrInfo small = requests[0];
    small.memList.len = 4;
    for (int lap = 0; lap < 3; lap++) {
        for (int i = 0; i <= UNFINISHED; i++) requests[i] = small;
        EXPECT(ROCE_ENOMEM, send_all(requests, UNFINISHED + 1, &done));
        CHECK(done >= UNFINISHED - 5 && done <= UNFINISHED);
        while (send_all(&drain_read, 1, &done) == ROCE_ENOMEM) usleep(1000);
        EXPECT(1, done);
        OK(aclrtWaitAndResetNotify(notifies[2], stream, PATIENCE_S));
        OK(drain(stream));
    }

    CqeErrInfo errors[2];
    count = 2;
    OK(RaRdevGetCqeErrInfoList(nic, errors, &count));
    EXPECT(0, count);
    if (argc > 2) {
        small.rkey = 0;
        OK(send_all(&small, 1, &done));
        OK(drain(stream));
        while (count == 0) count = 2, OK(RaRdevGetCqeErrInfoList(nic, errors, &count));
        CHECK(count == 1 && errors[0].qpn == own.pair.qpn);
        EXPECT(RDMA_LITE_WC_REM_ACCESS_ERR, errors[0].status);
        OK(RaRdevGetCqeErrInfoList(nic, errors, &count));
        EXPECT(0, count);
        EXPECT(128103, send_all(&small, 1, &done));
    }
    meet();

    CHECK(RaRdevDeinit(nic, NOTIFY) != 0);
    OK(RaQpDestroy(pair));
    for (int i = 0; i < 2; i++) OK(RaDeregisterMr(nic, regions[i]));
    OK(RaRdevDeinit(nic, NOTIFY));
    OK(RaDeinit(&service));
    for (int i = 0; i < 3; i++) OK(aclrtDestroyNotify(notifies[i]));
    OK(aclrtFree(memory));
    return finish(device, stream);
}
