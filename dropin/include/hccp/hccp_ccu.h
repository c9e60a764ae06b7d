/* The driver of the 950's CCU. */
#ifndef JUMAR_HCCP_HCCP_CCU_H
#define JUMAR_HCCP_HCCP_CCU_H

#include "hccp_ub_types.h"

typedef enum TlvModuleType {
    TLV_MODULE_TYPE_NSLB = 0,
    TLV_MODULE_TYPE_CCU = 1,
    TLV_MODULE_TYPE_MAX = 2,
} TlvModuleType;

typedef enum TlvCcuMsgType {
    MSG_TYPE_CCU_INIT = 0,
    MSG_TYPE_CCU_UNINIT = 1,
    MSG_TYPE_CCU_GET_MEM_INFO = 2,
    MSG_TYPE_CCU_DISPATCH_CMD = 3,
    MSG_TYPE_CCU_MAX = 4,
} TlvCcuMsgType;

typedef enum ccu_version_e {
    CCU_V1 = 0,
    CCU_V2 = 1,
    CCU_VERSION_MAX = 2,
} ccu_version_e;

typedef enum ccu_u_opcode_t {
    CCU_U_OP_GET_VERSION = 0,
    CCU_U_OP_K_MIN = 10,
    CCU_U_OP_GET_BASIC_INFO = 11,
    CCU_U_OP_GET_MISSION_TIMEOUT_DURATION = 12,
    CCU_U_OP_GET_LOOP_TIMEOUT_DURATION = 13,
    CCU_U_OP_GET_MSID = 14,
    CCU_U_OP_GET_DIE_WORKING = 15,
    CCU_U_OP_SET_MISSION_TIMEOUT_DURATION = 51,
    CCU_U_OP_SET_LOOP_TIMEOUT_DURATION = 52,
    CCU_U_OP_SET_MSID_TOKEN = 53,
    CCU_U_OP_SET_TASKKILL = 54,
    CCU_U_OP_CLEAN_TASKKILL_STATE = 55,
    CCU_U_OP_CLEAN_TIF_TABLE = 56,
    CCU_U_OP_K_MAX = 100,
    CCU_U_OP_GET_CHN_JETTY_MAP = 101,
    CCU_U_OP_GET_HIGH_PERF_XN = 102,
    CCU_U_OP_SET_CHN_JETTY_MAP = 126,
    CCU_U_OP_SET_TIF_SPLIT_SIZE = 127,
    CCU_U_OP_SET_XN_TOTAL_CNT = 128,
    CCU_U_OP_SET_TRANM_NTF_HVAL = 129,
    CCU_U_OP_CONFIG_HW_MAX = 150,
    CCU_U_OP_IN_RS_MIN = 200,
    CCU_U_OP_GET_INSTRUCTION = 201,
    CCU_U_OP_GET_GSA = 202,
    CCU_U_OP_GET_XN = 203,
    CCU_U_OP_GET_CKE = 204,
    CCU_U_OP_GET_PFE = 205,
    CCU_U_OP_GET_CHANNEL = 206,
    CCU_U_OP_GET_JETTY_CTX = 207,
    CCU_U_OP_GET_MISSION_CTX = 208,
    CCU_U_OP_GET_LOOP_CTX = 209,
    CCU_U_OP_GET_MEMORY_SLICE = 210,
    CCU_U_OP_GET_LOOP_CKE_CTX = 211,
    CCU_U_OP_GET_MISSION_SQE = 212,
    CCU_U_OP_GET_CQE_BLOCK0 = 213,
    CCU_U_OP_GET_CQE_BLOCK1 = 214,
    CCU_U_OP_GET_CQE_BLOCK2 = 215,
    CCU_U_OP_GET_WQEBB = 216,
    CCU_U_OP_GET_MS_BLOCK0 = 217,
    CCU_U_OP_GET_MS_BLOCK1 = 218,
    CCU_U_OP_GET_MS_BLOCK2 = 219,
    CCU_U_OP_GET_MS_BLOCK3 = 220,
    CCU_U_OP_SET_INSTRUCTION = 251,
    CCU_U_OP_SET_GSA = 252,
    CCU_U_OP_SET_XN = 253,
    CCU_U_OP_SET_CKE = 254,
    CCU_U_OP_SET_PFE = 255,
    CCU_U_OP_SET_CHANNEL = 256,
    CCU_U_OP_SET_JETTY_CTX = 257,
    CCU_U_OP_SET_LOOP_CKE_CTX = 258,
    CCU_U_OP_IN_RS_MAX = 300,
} ccu_u_opcode_t;

typedef struct TlvInitInfo {
    int32_t version;
    uint32_t phyId;
    uint32_t nicPosition;
    uint32_t reserved[16];
} TlvInitInfo;

typedef struct TlvMsg {
    uint32_t type;
    uint32_t length;
    char *data;
} TlvMsg;

typedef struct ccu_data_byte8 {
    char raw[8];
} ccu_data_byte8;

typedef struct ccu_data_byte32 {
    char raw[32];
} ccu_data_byte32;

typedef struct ccu_data_byte64 {
    char raw[64];
} ccu_data_byte64;

typedef struct ccu_data_caps {
    uint32_t lqc_ccu_cap0;
    uint32_t lqc_ccu_cap1;
    uint32_t lqc_ccu_cap2;
    uint32_t lqc_ccu_cap3;
    uint32_t lqc_ccu_cap4;
} ccu_data_caps;

typedef struct ccu_baseinfo {
    uint32_t ms_id;
    uint32_t token_id;
    uint32_t token_value;
    uint32_t token_valid;
    uint32_t missionKey;
    void *resourceAddr;
    ccu_data_caps caps;
    uint32_t chn_jetty_map;
} ccu_baseinfo;

typedef struct ccu_insinfo {
    uint64_t resourceAddr;
} ccu_insinfo;

typedef struct ccu_dieinfo {
    uint32_t enable_flag;
} ccu_dieinfo;

typedef struct ccu_tif_split_size {
    uint32_t split_pkt_unit;
    uint32_t tp_split_size;
    uint32_t ctp_split_size;
} ccu_tif_split_size;

typedef struct ccu_high_perf_xn {
    uint32_t start_id;
    uint32_t xn_size;
} ccu_high_perf_xn;

typedef struct ccu_xn_total_cnt {
    uint32_t cnt_index;
    uint32_t total_value;
    uint32_t total_addr;
    uint32_t flag_from_addr;
    uint32_t flag_to_addr;
} ccu_xn_total_cnt;

typedef struct ccu_mission_kill_info {
    bool is_single_mission;
    uint32_t mission_id;
} ccu_mission_kill_info;

typedef union ccu_data_type_union {
    ccu_data_byte8 byte8;
    ccu_data_byte32 byte32;
    ccu_data_byte64 byte64;
    ccu_baseinfo baseinfo;
    ccu_insinfo insinfo;
    ccu_dieinfo dieinfo;
    ccu_version_e version;
    ccu_tif_split_size tif_split_info;
    ccu_high_perf_xn high_perf_xn;
    ccu_xn_total_cnt xn_total_cnt;
    uint32_t tranm_ntf_hval;
    ccu_mission_kill_info mission_info;
} ccu_data_type_union;

typedef struct ccu_data {
    uint32_t udie_idx;
    uint32_t data_array_len;
    uint32_t data_array_size;
    ccu_data_type_union data_array[8];
} ccu_data;

typedef union ccu_data_union {
    char raw[2048];
    ccu_data data_info;
} ccu_data_union;

typedef struct channel_info_in {
    ccu_data_union data;
    uint32_t offset_start;
    ccu_u_opcode_t op;
} channel_info_in;

typedef struct channel_info_out {
    ccu_data_union data;
    uint32_t offset_next;
    int32_t op_ret;
} channel_info_out;

#ifdef __cplusplus
extern "C" {
#endif

int32_t RaTlvInit(TlvInitInfo *initInfo, uint32_t *bufferSize, void **tlvHandle);
int32_t RaTlvDeinit(void *tlvHandle);
int32_t RaTlvRequest(void *tlvHandle, uint32_t moduleType, TlvMsg *sendMsg, TlvMsg *recvMsg);
int32_t RaCustomChannel(RaInfo info, channel_info_in *in, channel_info_out *out);

#ifdef __cplusplus
}
#endif

#endif
