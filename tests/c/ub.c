/* Two processes move data over UB. Argument: the second's device. */
#include "common.h"

enum { DEPTH = 16, RING = 4 * DEPTH };

static void *port, *jetty, *stream;

static void await(void *request) {
    int32_t result = -1, code;
    while ((code = RaGetAsyncReqResult(request, &result)) == OTHERS_EAGAIN) usleep(1000);
    OK(code);
    OK(result);
    CHECK(RaGetAsyncReqResult(request, &result) != 0);
}

static uint64_t find_tp(HccpEid local, HccpEid peer) {
    GetTpCfg config = {0};
    config.flag.bs_rtp = 1, config.transMode = CONN_RM;
    config.localEid = local, config.peerEid = peer;
    HccpTpInfo tp = {0};
    uint32_t count = 1, fields = 0x20400;
    void *request;
    OK(RaGetTpInfoListAsync(port, &config, &tp, &count, &request));
    EXPECT(0, tp.tpHandle);
    await(request);
    CHECK(count == 1 && tp.tpHandle != 0);

    TpAttr before = {0}, wanted = {0}, after = {0};
    OK(RaGetTpAttrAsync(port, tp.tpHandle, &fields, &before, &request));
    await(request);
    CHECK(before.slBitmap != 0);
    wanted.sl = 31 - __builtin_clz(before.slBitmap);
    OK(RaSetTpAttrAsync(port, tp.tpHandle, 0x400, &wanted, &request));
    await(request);
    OK(RaGetTpAttrAsync(port, tp.tpHandle, &fields, &after, &request));
    await(request);
    CHECK(after.sl == wanted.sl && after.sl != before.sl);
    return tp.tpHandle;
}

static int register_range(uint64_t addr, uint64_t len, uint32_t secret, void *token, MemKey *key,
                          void **handle) {
    MrRegInfoT info = {0};
    info.in.mem.addr = addr, info.in.mem.size = len;
    info.in.ub_flags.bs_tokenPolicy = 1, info.in.ub_flags.bs_access = 14;
    info.in.ub_flags.bs_nonPin = 1, info.in.ub_flags.bs_tokenIdValid = 1;
    info.in.ub_tokenValue = secret, info.in.ub_tokenIdHandle = token;
    int code = RaCtxLmemRegister(port, &info, handle);
    if (code == 0) *key = info.out.key;
    return code;
}

static void *import_range(MemKey key, uint32_t secret) {
    MrImportInfoT info = {0};
    info.in.key = key, info.in.ub_tokenValue = secret, info.in.ub_flags.bs_access = 14;
    void *handle;
    OK(RaCtxRmemImport(port, &info, &handle));
    return handle;
}

/* Posts, of which `fitting` must be taken, and gives the last response's doorbell. */
static rtUbDbInfo_t post(SendWrData *requests, uint32_t count, uint32_t fitting) {
    static SendWrResp responses[RING + 1];
    uint32_t done = 0;
    requests[fitting - 1].ub_flags.bs_completeEnable = 1;
    OK(RaBatchSendWr(jetty, requests, responses, count, &done));
    EXPECT(fitting, done);
    UbPostInfo last = responses[done - 1].doorbellInfo;
    rtUbDbInfo_t bell = {0};
    bell.dbNum = 1, bell.info[0].functionId = last.funcId, bell.info[0].dieId = last.dieId;
    bell.info[0].jettyId = last.jettyId, bell.info[0].piValue = last.piVal;
    return bell;
}

int main(int argc, char **argv) {
    CHECK(argc == 2);
    start_two_processes();
    int device = side * atoi(argv[1]);
    stream = open_device(device);
    RaInitConfig service = attach(device);
    char *memory = make_blocks();
    struct {
        HccpEid eid;
        uint64_t tp, memory, notify;
        uint32_t secret;
        QpKey jetty;
        MemKey memory_key, notify_key;
    } own = {.memory = (uintptr_t)memory, .secret = 0x5ec4e7 + side}, peer;

    RaInfo place = {0};
    place.mode = NETWORK_OFFLINE, place.phyId = service.phyId;
    HccpDevEidInfo ports[16];
    uint32_t count;
    OK(RaGetDevEidInfoNum(place, &count));
    CHECK(count >= 7 && count <= 16);
    OK(RaGetDevEidInfoList(place, ports, &count));
    /* Mesh ports come first, by peer, and a switch's last. */
    HccpDevEidInfo chosen = ports[count > 7 ? count - 1 : 0];
    CtxInitCfg config = {0};
    CtxInitAttr where = {0};
    config.mode = NETWORK_OFFLINE, where.phyId = service.phyId;
    where.ub_eidIndex = chosen.eidIndex;
    CHECK(RaCtxInit(&config, &where, &port) != 0);
    own.eid = where.ub_eid = chosen.eid;
    OK(RaCtxInit(&config, &where, &port));
    DevBaseAttr limits = {0};
    OK(RaGetDevBaseAttr(port, &limits));
    CHECK(limits.sqMaxDepth >= 8192 && limits.maxWriteSize == 256 << 20);
    swap(&own, &peer, sizeof own);
    own.tp = find_tp(own.eid, peer.eid);

    CqInfoT completions = {0};
    completions.in.depth = 32768, completions.in.ub_mode = JFC_MODE_STARS_POLL;
    void *queue, *token, *notify, *segment, *notify_segment, *target;
    OK(RaCtxCqCreate(port, &completions, &queue));
    QpCreateAttr shape = {0};
    shape.scqHandle = shape.rcqHandle = shape.srqHandle = queue;
    shape.sqDepth = shape.ub_extMode_sqebbNum = DEPTH, shape.rqDepth = 256;
    shape.transportMode = CONN_RM, shape.ub_mode = JETTY_MODE_USER_CTL_NORMAL;
    shape.ub_flag.bs_shareJfr = shape.ub_jfsFlag.bs_errorSuspend = 1;
    shape.ub_tokenValue = own.secret, shape.ub_priority = 2, shape.ub_errTimeout = 16;
    QpCreateInfo made = {0};
    OK(RaCtxQpCreate(port, &shape, &made, &jetty));
    own.jetty = made.key;

    HccpTokenId token_id;
    OK(RaCtxTokenIdAlloc(port, &token_id, &token));
    CHECK(register_range(own.memory + 64, 64, own.secret, token, NULL, &segment) != 0);
    OK(register_range(own.memory, ALL_BYTES, own.secret, token, &own.memory_key, &segment));
    CHECK(register_range(own.memory, 64, own.secret, token, NULL, &segment) != 0);
    OK(aclrtCreateNotify(&notify, 0));
    rtDevResInfo resource = {0};
    resource.procType = RT_PROCESS_HCCP, resource.resType = RT_RES_TYPE_STARS_NOTIFY_RECORD;
    OK(aclrtGetNotifyId(notify, &resource.resId));
    rtDevResAddrInfo outputs = {0};
    outputs.resAddress = &own.notify;
    CHECK(rtGetDevResAddress(&resource, &outputs) != 0);
    outputs.len = &count;
    OK(rtGetDevResAddress(&resource, &outputs));
    OK(register_range(own.notify & ~4095ull, own.notify % 4096 + 8, own.secret, token,
                      &own.notify_key, &notify_segment));
    swap(&own, &peer, sizeof own);

    QpImportInfoT import = {0};
    import.in.key = peer.jetty, import.in.ub_mode = JETTY_IMPORT_MODE_EXP;
    import.in.ub_type = TARGET_TYPE_JETTY, import.in.ub_flag.bs_tokenPolicy = 1;
    import.in.ub_expImportCfg.tpHandle = own.tp, import.in.ub_expImportCfg.peerTpHandle = peer.tp;
    CHECK(RaCtxQpImport(port, &import, &target) != 0);
    import.in.ub_tokenValue = peer.secret;
    OK(RaCtxQpImport(port, &import, &target));
    void *there = import_range(peer.memory_key, peer.secret);
    void *peer_notify = import_range(peer.notify_key, peer.secret);

    WrSgeList source = {0}, sink;
    source.addr = own.memory, source.len = BLOCK_BYTES, source.lmemHandle = segment;
    sink = source, sink.addr += READ * BLOCK_BYTES;
    SendWrData plain = {0}, requests[RING + 1];
    plain.ub_remQpHandle = target, plain.rmemHandle = there, plain.sges = &source, plain.numSge = 1;
    plain.ub_flags.bs_compOrder = plain.ub_flags.bs_fence = plain.ub_flags.bs_solicitedEnable = 1;
    plain.remoteAddr = peer.memory + WRITTEN * BLOCK_BYTES;
    requests[0] = requests[1] = requests[2] = plain;
    requests[1].ub_opcode = RA_UB_OPC_READ, requests[1].sges = &sink;
    requests[1].remoteAddr = peer.memory;
    SendWrData *last = &requests[2];
    last->ub_opcode = RA_UB_OPC_WRITE_NOTIFY, last->remoteAddr = peer.memory + REDUCED * BLOCK_BYTES;
    last->ub_reduceInfo.reduceEn = true;
    last->ub_reduceInfo.reduceOpcode = 10, last->ub_reduceInfo.reduceDataType = 2;
    last->ub_notifyInfo.notifyData = 1, last->ub_notifyInfo.notifyAddr = peer.notify;
    last->ub_notifyInfo.notifyHandle = peer_notify;
    rtUbDbInfo_t bell = post(requests, 3, 3);
    EXPECT(4, bell.info[0].piValue);
    CHECK(RaCtxUpdateCi(jetty, 3) != 0);
    OK(rtUbDbSend(&bell, stream));
    OK(aclrtWaitAndResetNotify(notify, stream, PATIENCE_S));
    OK(drain(stream));
    check_blocks(memory);
    CHECK(RaCtxUpdateCi(jetty, 4) != 0);
    OK(RaCtxUpdateCi(jetty, 3));
    meet();

    /* Each lap posts one more than fits: inline pieces of the source, then a remote record. */
    for (int lap = 0; lap < 3; lap++) {
        int32_t pieces[RING][4], found[RING - 1][4];
        uint64_t one = 1;
        for (int i = 0; i <= RING; i++) {
            requests[i] = plain, requests[i].ub_flags.bs_inlineFlag = 1;
            if (i < RING - 1) {
                for (int j = 0; j < 4; j++) pieces[i][j] = element(side, lap, 4 * i + j);
                requests[i].inlineData = (uint8_t *)pieces[i], requests[i].inlineSize = 16;
                requests[i].remoteAddr += 16 * i;
            } else {
                requests[i].inlineData = (uint8_t *)&one, requests[i].inlineSize = 8;
                requests[i].rmemHandle = peer_notify, requests[i].remoteAddr = peer.notify;
            }
        }
        bell = post(requests, RING + 1, RING);
        OK(rtUbDbSend(&bell, stream));
        OK(aclrtWaitAndResetNotify(notify, stream, PATIENCE_S));
        OK(drain(stream));
        OK(RaCtxUpdateCi(jetty, bell.info[0].piValue - 1));
        OK(aclrtMemcpy(found, sizeof found, memory + WRITTEN * BLOCK_BYTES, sizeof found,
                       ACL_MEMCPY_DEVICE_TO_HOST));
        for (int i = 0; i < 4 * (RING - 1); i++) EXPECT(element(!side, lap, i), found[i / 4][i % 4]);
        meet();
    }

    CHECK(aclrtFree(memory) != 0);
    CHECK(RaCtxDeinit(port) != 0);
    OK(RaCtxRmemUnimport(port, there));
    OK(RaCtxRmemUnimport(port, peer_notify));
    OK(RaCtxQpUnimport(port, target));
    /* The TP went with its last import. */
    CHECK(RaCtxQpImport(port, &import, &target) != 0);
    OK(RaCtxLmemUnregister(port, segment));
    OK(RaCtxLmemUnregister(port, notify_segment));
    OK(rtReleaseDevResAddress(&resource));
    OK(RaCtxQpDestroy(jetty));
    OK(RaCtxCqDestroy(port, queue));
    OK(RaCtxTokenIdFree(port, token));
    OK(RaCtxDeinit(port));
    OK(RaDeinit(&service));
    OK(aclrtDestroyNotify(notify));
    OK(aclrtFree(memory));
    return finish(device, stream);
}
