/* RoCE, on the 910 family. */
#ifndef JUMAR_HCCP_HCCP_ROCE_H
#define JUMAR_HCCP_HCCP_ROCE_H

#include <sys/socket.h>
#include <sys/time.h>
#include "hccp_common.h"

#define HCCP_RDMA_NOR_MODE 0
#define HCCP_RDMA_GDR_TMPL_MODE 1
#define HCCP_RDMA_OP_MODE 2
#define HCCP_RDMA_GDR_ASYN_MODE 3
#define HCCP_RDMA_OP_MODE_EXT 4

#define MAX_WR_NUM 64
#define MAX_SG_LIST_LEN_MAX 2147483648
#define RA_QP_32K_DEPTH 32767
#define RS_QP_NUM_MAX 8192

#define LITE_NOT_SUPPORT 0
#define LITE_ALIGN_4KB 1
#define LITE_ALIGN_2MB 2

typedef enum NotifyTypeT {
    NO_USE = 0,
    NOTIFY = 1,
    EVENTID = 2,
} NotifyTypeT;

typedef enum RaSendFlags {
    RA_SEND_FENCE = 1,
    RA_SEND_SIGNALED = 2,
    RA_SEND_SOLICITED = 4,
    RA_SEND_INLINE = 8,
} RaSendFlags;

typedef enum RaAccessFlags {
    RA_ACCESS_LOCAL_WRITE = 1,
    RA_ACCESS_REMOTE_WRITE = 2,
    RA_ACCESS_REMOTE_READ = 4,
    RA_ACCESS_REMOTE_ATOMIC = 8,
    RA_ACCESS_REDUCE = 256,
} RaAccessFlags;

typedef enum RdmaReduceDataType {
    RDMA_REDUCE_DATA_INT8 = 0,
    RDMA_REDUCE_DATA_INT16 = 1,
    RDMA_REDUCE_DATA_INT32 = 2,
    RDMA_REDUCE_DATA_FP16 = 6,
    RDMA_REDUCE_DATA_FP32 = 7,
    RDMA_REDUCE_DATA_BF16 = 8,
} RdmaReduceDataType;

typedef enum RdmaReduceOpType {
    RDMA_REDUCE_OP_MAX = 0,
    RDMA_REDUCE_OP_MIN = 1,
    RDMA_REDUCE_OP_SUM = 2,
} RdmaReduceOpType;

typedef struct RaGetIfattr {
    uint32_t phyId;
    uint32_t nicPosition;
    bool isAll;
} RaGetIfattr;

typedef struct IfaddrInfo {
    HccpIpAddr ip;
    uint8_t mask[4];
} IfaddrInfo;

typedef struct InterfaceInfo {
    int32_t family;
    int32_t scopeId;
    IfaddrInfo ifaddr;
    char ifname[256];
} InterfaceInfo;

typedef struct RdevInitInfo {
    int32_t mode;
    uint32_t notifyType;
    bool enabled910aLite;
    bool disabledLiteThread;
    bool enabled2mbLite;
} RdevInitInfo;

typedef struct rdev {
    uint32_t phyId;
    int32_t family;
    HccpIpAddr localIp;
} rdev;

typedef enum PortStatus {
    PORT_STATUS_DOWN = 0,
    PORT_STATUS_ACTIVE = 1,
} PortStatus;

typedef struct MrInfoT {
    void *addr;
    uint64_t size;
    int32_t access;
    uint32_t lkey;
    uint32_t rkey;
} MrInfoT;

typedef struct HyperFeature {
    char rawData[64];
} HyperFeature;

typedef struct TypicalQp {
    uint32_t qpn;
    uint32_t psn;
    uint32_t gidIdx;
    uint8_t resv1[4];
    uint8_t gid[16];
    uint32_t tc;
    uint32_t sl;
    uint32_t retryCnt;
    uint32_t retryTime;
    int32_t version;
    HyperFeature feature;
    uint32_t udpSport;
    uint32_t reserved[15];
    uint8_t resv2[4];
} TypicalQp;

typedef struct SgList {
    uint64_t addr;
    uint32_t len;
    uint32_t lkey;
} SgList;

typedef struct WrInfo {
    int32_t sendFlags;
    uint32_t rkey;
    uint32_t op;
    uint32_t immData;
    uint64_t wrId;
    uint64_t dstAddr;
    SgList memList;
    WrAuxInfo aux;
} WrInfo;

typedef union SendWrRsp {
    WqeInfoT wqeTmp;
    DbInfo db;
} SendWrRsp;

typedef struct CqeErrInfo {
    uint32_t status;
    uint32_t qpn;
    struct timeval time;
} CqeErrInfo;

#ifdef __cplusplus
extern "C" {
#endif

int32_t RaGetIfnum(RaGetIfattr *config, uint32_t *num);
int32_t RaGetIfaddrs(RaGetIfattr *config, InterfaceInfo *interfaceInfos, uint32_t *num);
int32_t RaRdevInitV2(RdevInitInfo initInfo, rdev rdevInfo, void **rdmaHandle);
int32_t RaRdevGetHandle(uint32_t phyId, void **rdmaHandle);
int32_t RaRdevGetSupportLite(void *rdmaHandle, int32_t *supportLite);
int32_t RaRdevGetPortStatus(void *rdmaHandle, PortStatus *status);
int32_t RaRdevDeinit(void *rdmaHandle, uint32_t notifyType);
int32_t RaGetNotifyBaseAddr(void *rdevHandle, uint64_t *va, uint64_t *size);
int32_t RaRegisterMr(const void *rdmaHandle, MrInfoT *info, void **mrHandle);
int32_t RaDeregisterMr(const void *rdmaHandle, void *mrHandle);
int32_t RaTypicalQpCreate(void *rdevHandle, int32_t flag, int32_t qpMode, TypicalQp *qpInfo,
                          void **qpHandle);
int32_t RaTypicalQpModify(void *qpHandle, TypicalQp *localQpInfo, TypicalQp *remoteQpInfo);
int32_t RaQpDestroy(void *qpHandle);
int32_t RaSendNormalWrlist(void *qpHandle, WrInfo *wr, SendWrRsp *opRsp, uint32_t sendNum,
                           uint32_t *completeNum);
int32_t RaRdevGetCqeErrInfoList(void *rdmaHandle, CqeErrInfo *infoList, uint32_t *num);

#ifdef __cplusplus
}
#endif

#endif
