/* The CCU's driver from C: what it reports, and what it refuses. */
#include "common.h"

enum { INVALID = 128103, IN_USE = 128108 };

static void *tlv;
static channel_info_out answer;

static int announce(uint32_t type) {
    TlvMsg sent = {0}, received = {0};
    sent.type = type;
    return RaTlvRequest(tlv, TLV_MODULE_TYPE_CCU, &sent, &received);
}

/* A command to die 1, with one entry of `len` bytes. */
static int command(int op, uint32_t first, uint32_t len, const void *entry, size_t entry_len) {
    channel_info_in asked = {0};
    ccu_data *data = &asked.data.data_info;
    asked.op = op, asked.offset_start = first;
    data->udie_idx = 1, data->data_array_size = 1, data->data_array_len = len;
    memcpy(data->data_array, entry, entry_len);
    TlvMsg sent = {0}, received = {0};
    sent.type = received.type = MSG_TYPE_CCU_DISPATCH_CMD;
    sent.length = sizeof asked, sent.data = (char *)&asked;
    received.length = sizeof answer, received.data = (char *)&answer;
    return RaTlvRequest(tlv, TLV_MODULE_TYPE_CCU, &sent, &received);
}

static void refused(int code, int found, const char *words) {
    EXPECT(code, found);
    CHECK(strstr(aclGetRecentErrMsg(), words));
}

int main(void) {
    void *stream = open_device(0);
    RaInitConfig config = attach(0);
    TlvInitInfo init = {0};
    uint32_t buffer_bytes;
    init.version = 1, init.phyId = config.phyId, init.nicPosition = 1;
    OK(RaTlvInit(&init, &buffer_bytes, &tlv));
    EXPECT(128003, RaTlvInit(&init, &buffer_bytes, &(void *){NULL}));
    refused(INVALID, command(CCU_U_OP_GET_VERSION, 0, 0, "", 0), "has not taken the CCU");
    OK(announce(MSG_TYPE_CCU_INIT));
    EXPECT(OTHERS_EUSERS, announce(MSG_TYPE_CCU_INIT));

    OK(command(CCU_U_OP_GET_BASIC_INFO, 0, 0, "", 0));
    ccu_baseinfo info = answer.data.data_info.data_array[0].baseinfo;
    EXPECT(199u << 24 | 15 << 16 | 32767, info.caps.lqc_ccu_cap0);
    EXPECT(1535 << 16 | 1023, info.caps.lqc_ccu_cap2);
    refused(INVALID, command(CCU_U_OP_SET_MSID_TOKEN, 0, 0, &info, sizeof info), "window");
    refused(INVALID, command(CCU_U_OP_GET_XN, 3072, 8, "", 0), "offset_start is 3072");
    refused(INVALID, command(CCU_U_OP_GET_XN, 0, 64, "", 0), "data_array_len is 64");
    uint64_t host = (uintptr_t)&init;
    refused(INVALID, command(CCU_U_OP_SET_INSTRUCTION, 0, 32, &host, 8), "device memory");

    /* A channel of die 1 on jetty 1024 of function 0, and the tables that lead there. */
    uint64_t channel[8] = {0, 0, 1024ull << (156 - 128) | 1ull << (179 - 128), 0, 1 << (273 - 256)};
    uint64_t port = 1024, context[4] = {0, 1 << 4};
    refused(INVALID, command(CCU_U_OP_SET_CHANNEL, 0, 64, channel, 64), "no jetty 1024");
    refused(INVALID, command(CCU_U_OP_SET_PFE, 0, 8, &port, 8), "from 16 to 31");
    OK(command(CCU_U_OP_SET_PFE, 16, 8, &port, 8));
    refused(INVALID, command(CCU_U_OP_SET_CHANNEL, 0, 64, channel, 64), "is not set");
    OK(command(CCU_U_OP_SET_JETTY_CTX, 0, 32, context, 32));
    refused(INVALID, command(CCU_U_OP_SET_CHANNEL, 0, 64, channel, 64), "doorbell");

    rtCcuTaskInfo_t task = {0};
    task.dieId = 1, task.instCnt = 1, task.argSize = 2;
    refused(107000, rtCCULaunch(&task, stream), "argSize is 2");
    task.argSize = 13;
    refused(107000, rtCCULaunch(&task, stream), "another mission key");
    task.key = info.missionKey;
    refused(107000, rtCCULaunch(&task, stream), "SET_MSID_TOKEN");
    OK(command(CCU_U_OP_SET_TASKKILL, 0, 0, "", 0));
    refused(107000, rtCCULaunch(&task, stream), "CLEAN_TASKKILL_STATE");

    EXPECT(IN_USE, RaTlvDeinit(tlv));
    OK(announce(MSG_TYPE_CCU_UNINIT));
    EXPECT(IN_USE, RaDeinit(&config));
    OK(RaTlvDeinit(tlv));
    OK(RaDeinit(&config));
    return finish(0, stream);
}
