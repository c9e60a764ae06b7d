/* What UB and RoCE share in HCCP, the device's network service. */
#ifndef JUMAR_HCCP_HCCP_COMMON_H
#define JUMAR_HCCP_HCCP_COMMON_H

#include <stdbool.h>
#include <stdint.h>

#define HCCP_EAGAIN 128001
#define HCCP_EINVALIDIPS 328008
#define HCCP_ELINKDOWN 328004
#define ROCE_EAGAIN 128101
#define ROCE_ENOENT 228100
#define ROCE_ENOMEM 328100
#define ROCE_EOPENSRC 528101
#define SOCK_EAGAIN 128201
#define OTHERS_EAGAIN 128301
#define OTHERS_EUSERS 128308
#define OTHERS_ENOTSUPP 528302

#define MEM_KEY_SIZE 128
#define DEV_QP_KEY_SIZE 64
#define HCCP_MAX_TPID_INFO_NUM 128
#define MAX_PRIORITY_CNT 16
#define CUSTOM_CHAN_DATA_MAX_SIZE 2048
#define CQE_ERR_INFO_MAX_NUM 128
#define HCCP_GID_RAW_LEN 16
#define MAX_INTERFACE_NAME_LEN 256
#define MAX_INTERFACE_NUM 8

#define TOKEN_POLICY_PLAIN_TEXT 1

#define RA_RS_TYPICAL_QP_CREATE 45
#define RA_RS_SEND_NORMAL_WRLIST 83
#define RA_RS_GET_ROCE_API_VERSION 96

typedef enum NetworkMode {
    NETWORK_PEER_ONLINE = 0,
    NETWORK_OFFLINE = 1,
    NETWORK_ONLINE = 2,
} NetworkMode;

typedef struct RaInitConfig {
    uint32_t phyId;
    uint32_t nicPosition;
    int32_t hdcType;
    bool enableHdcAsync;
} RaInitConfig;

typedef union __attribute__((aligned(4))) HccpIpAddr {
    uint8_t addr[4];
    uint8_t addr6[16];
} HccpIpAddr;

typedef enum RaWrOpcode {
    RA_WR_RDMA_WRITE = 0,
    RA_WR_RDMA_WRITE_WITH_IMM = 1,
    RA_WR_SEND = 2,
    RA_WR_SEND_WITH_IMM = 3,
    RA_WR_RDMA_READ = 4,
    RA_WR_RDMA_ATOMIC_WRITE = 240,
    RA_WR_RDMA_WRITE_WITH_NOTIFY = 242,
    RA_WR_RDMA_REDUCE_WRITE = 245,
    RA_WR_RDMA_REDUCE_WRITE_WITH_NOTIFY = 246,
} RaWrOpcode;

typedef struct WrAuxInfo {
    uint8_t dataType;
    uint8_t reduceType;
    uint32_t notifyOffset;
} WrAuxInfo;

typedef struct WqeInfoT {
    uint32_t sqIndex;
    uint32_t wqeIndex;
} WqeInfoT;

typedef struct DbInfo {
    uint32_t dbIndex;
    uint64_t dbInfo;
} DbInfo;

#ifdef __cplusplus
extern "C" {
#endif

int32_t RaInit(RaInitConfig *config);
int32_t RaDeinit(RaInitConfig *config);
int32_t RaGetInterfaceVersion(uint32_t phyId, uint32_t interfaceOpcode, uint32_t *interfaceVersion);

#ifdef __cplusplus
}
#endif

#endif
