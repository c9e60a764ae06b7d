/* The runtime's internal calls: failure callbacks, notify addresses, doorbells and the CCU. */
#ifndef JUMAR_RUNTIME_RT_H
#define JUMAR_RUNTIME_RT_H

#include <stdint.h>

typedef struct rtProcExtParam {
    const char *paramInfo;
    uint64_t paramLen;
} rtProcExtParam;

typedef struct rtNetServiceOpenArgs {
    rtProcExtParam *extParamList;
    uint64_t extParamCnt;
} rtNetServiceOpenArgs;

typedef enum rtDevResProcType_t {
    RT_PROCESS_CP1 = 0,
    RT_PROCESS_CP2 = 1,
    RT_PROCESS_DEV_ONLY = 2,
    RT_PROCESS_QS = 3,
    RT_PROCESS_HCCP = 4,
    RT_PROCESS_USER = 5,
    RT_PROCESS_CPTYPE_MAX = 6,
} rtDevResProcType_t;

typedef enum rtDevResType_t {
    RT_RES_TYPE_STARS_NOTIFY_RECORD = 0,
    RT_RES_TYPE_STARS_CNT_NOTIFY_RECORD = 1,
    RT_RES_TYPE_STARS_RTSQ = 2,
    RT_RES_TYPE_CCU_CKE = 3,
    RT_RES_TYPE_CCU_XN = 4,
    RT_RES_TYPE_STARS_CNT_NOTIFY_BIT_WR = 5,
    RT_RES_TYPE_STARS_CNT_NOTIFY_ADD = 6,
    RT_RES_TYPE_STARS_CNT_NOTIFY_BIT_CLR = 7,
    RT_RES_TYPE_MAX = 8,
} rtDevResType_t;

typedef struct rtDevResInfo {
    uint32_t dieId;
    rtDevResProcType_t procType;
    rtDevResType_t resType;
    uint32_t resId;
    uint32_t flag;
} rtDevResInfo;

typedef struct rtDevResAddrInfo {
    uint64_t *resAddress;
    uint32_t *len;
} rtDevResAddrInfo;

typedef struct rtUbDbDetailInfo_t {
    uint16_t functionId : 7;
    uint16_t dieId : 1;
    uint16_t rsv : 8;
    uint16_t jettyId;
    uint16_t piValue;
} rtUbDbDetailInfo_t;

typedef struct rtUbDbInfo_t {
    uint8_t dbNum;
    uint8_t wrCqe;
    rtUbDbDetailInfo_t info[4];
} rtUbDbInfo_t;

typedef enum rtUbDevQueryCmd {
    QUERY_PROCESS_TOKEN = 0,
    QUERY_TYPE_BUFF = 1,
} rtUbDevQueryCmd;

typedef struct rtMemUbTokenInfo {
    uint64_t va;
    uint64_t size;
    uint32_t tokenId;
    uint32_t tokenValue;
} rtMemUbTokenInfo;

typedef struct rtCcuTaskInfo_t {
    uint8_t dieId;
    uint8_t missionId;
    uint16_t timeout;
    uint16_t instStartId;
    uint16_t instCnt;
    uint32_t key;
    uint32_t argSize;
    uint64_t args[13];
} rtCcuTaskInfo_t;

#ifdef __cplusplus
extern "C" {
#endif

int32_t rtRegTaskFailCallbackByModule(const char *moduleName, void (*callback)(void *));
int32_t rtEnableP2P(uint32_t devIdDes, uint32_t phyIdSrc, uint32_t flag);
int32_t rtOpenNetService(const rtNetServiceOpenArgs *args);
int32_t rtGetDevResAddress(rtDevResInfo *resInfo, rtDevResAddrInfo *addrInfo);
int32_t rtReleaseDevResAddress(rtDevResInfo *resInfo);
int32_t rtUbDbSend(rtUbDbInfo_t *dbInfo, void *stm);
int32_t rtUbDevQueryInfo(rtUbDevQueryCmd cmd, void *devInfo);
int32_t rtCCULaunch(rtCcuTaskInfo_t *taskInfo, void *stm);
int32_t rtRDMADBSend(uint32_t dbIndex, uint64_t dbInfo, void *stm);
int32_t rtNotifyGetAddrOffset(void *notify, uint64_t *devAddrOffset);

#ifdef __cplusplus
}
#endif

#endif
