/* Two processes move data over the mapped path. Arguments: the second's device, and whether that
 * is near (in the same server), far (in the same super pod) or out of reach. */
#include "common.h"

int main(int argc, char **argv) {
    CHECK(argc == 3);
    start_two_processes();
    int device = side * atoi(argv[1]), is_near = !strcmp(argv[2], "near");
    void *stream = open_device(device), *notify, *peer_notify, *mapped;
    char *memory = make_blocks();
    struct {
        int32_t pid;
        int64_t sdid;
        char memory[65], notify[65];
    } own = {0}, peer;
    OK(aclrtDeviceGetBareTgid(&own.pid));
    OK(aclrtGetDeviceInfo(device, ACL_DEV_ATTR_SUPER_POD_DEVICE_ID, &own.sdid));
    OK(aclrtCreateNotify(&notify, 0));

    aclrtPtrAttributes attributes = {0};
    OK(aclrtPointerGetAttributes(memory + 64, &attributes));
    EXPECT(device, attributes.location.id);
    EXPECT(4096, attributes.pageSize);
    EXPECT(107008, aclrtIpcMemGetExportKey(memory + 64, 64, own.memory, 65, 0));
    EXPECT(107000, aclrtIpcMemGetExportKey(memory, ALL_BYTES, own.memory, 64, 0));
    OK(aclrtIpcMemGetExportKey(memory, ALL_BYTES, own.memory, 65, 0));
    OK(aclrtNotifyGetExportKey(notify, own.notify, 65, 0));
    swap(&own, &peer, sizeof own);

    CHECK(aclrtIpcMemImportByKey(&mapped, peer.memory, is_near) != 0);
    CHECK(aclrtNotifyImportByKey(&peer_notify, peer.notify, 2 * is_near) != 0);
    meet();
    OK(aclrtIpcMemSetImportPid(own.memory, &peer.pid, 1));
    OK(aclrtNotifySetImportPid(notify, &peer.pid, 1));
    meet();
    if (!is_near) {
        CHECK(aclrtIpcMemImportByKey(&mapped, peer.memory, 0) != 0);
        meet();
    }
    if (!strcmp(argv[2], "far")) {
        aclrtServerPid server = {0};
        server.sdid = peer.sdid, server.pid = &peer.pid, server.num = 1;
        OK(aclrtIpcMemImportPidInterServer(own.memory, &server, 1));
        OK(aclrtNotifySetImportPidInterServer(notify, &server, 1));
        meet();
    } else if (!is_near) {
        EXPECT(207021, aclrtNotifyImportByKey(&peer_notify, peer.notify, 0));
        meet();
        goto release;
    }
    char cut[65] = {0};
    EXPECT(107000, aclrtIpcMemImportByKey(&mapped, memcpy(cut, peer.memory, 63), is_near));
    EXPECT(107000, aclrtIpcMemImportByKey(&mapped, peer.notify, is_near));
    OK(aclrtIpcMemImportByKey(&mapped, peer.memory, is_near));
    OK(aclrtNotifyImportByKey(&peer_notify, peer.notify, 2 * is_near));

    /* A process opens a key once, whichever of its devices asks. */
    void *again;
    OK(aclrtSetDevice(device ^ 2));
    EXPECT(507022, aclrtIpcMemImportByKey(&again, peer.memory, is_near));
    OK(aclrtResetDevice(device ^ 2));
    OK(aclrtSetDevice(device));
    OK(aclrtResetDevice(device));

    char *there = mapped;
    EXPECT(107000, aclrtMemcpy(cut, 4, there, 4, ACL_MEMCPY_DEVICE_TO_HOST));
    EXPECT(107000, aclrtMemcpyAsync(memory, 4, there, 4, ACL_MEMCPY_DEFAULT, stream));
    EXPECT(107000, aclrtWaitAndResetNotify(peer_notify, stream, 1));
    OK(aclrtMemcpyAsync(there + WRITTEN * BLOCK_BYTES, BLOCK_BYTES, memory, BLOCK_BYTES,
                        ACL_MEMCPY_DEVICE_TO_DEVICE, stream));
    OK(aclrtMemcpyAsync(memory + READ * BLOCK_BYTES, BLOCK_BYTES, there, BLOCK_BYTES,
                        ACL_MEMCPY_DEVICE_TO_DEVICE, stream));
    OK(aclrtReduceAsync(there + REDUCED * BLOCK_BYTES, memory, BLOCK_BYTES,
                        ACL_RT_MEMCPY_SDMA_AUTOMATIC_SUM, ACL_INT32, stream, NULL));
    OK(aclrtRecordNotify(peer_notify, stream));
    OK(aclrtWaitAndResetNotify(notify, stream, PATIENCE_S));
    OK(drain(stream));
    check_blocks(memory);

    CHECK(aclrtFree(memory) != 0);
    CHECK(aclrtIpcMemClose(own.memory) != 0);
    CHECK(aclrtDestroyNotify(notify) != 0);
    meet();
    OK(aclrtIpcMemClose(peer.memory));
    OK(aclrtDestroyNotify(peer_notify));
    meet();

    /* A key that is made without pid validation needs no grant. */
    OK(aclrtIpcMemClose(own.memory));
    OK(aclrtIpcMemGetExportKey(memory, ALL_BYTES, own.memory, 65, 1));
    swap(&own, &peer, sizeof own);
    OK(aclrtIpcMemImportByKey(&mapped, peer.memory, is_near));
    OK(aclrtIpcMemClose(peer.memory));
    meet();
release:
    OK(aclrtIpcMemClose(own.memory));
    OK(aclrtDestroyNotify(notify));
    OK(aclrtFree(memory));
    return finish(device, stream);
}
