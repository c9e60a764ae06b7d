/* The structs of the UB calls. */
#ifndef JUMAR_HCCP_HCCP_UB_TYPES_H
#define JUMAR_HCCP_HCCP_UB_TYPES_H

#include "hccp_common.h"

typedef enum MemSegAccessFlags {
    MEM_SEG_ACCESS_LOCAL_ONLY = 1,
    MEM_SEG_ACCESS_READ = 2,
    MEM_SEG_ACCESS_WRITE = 4,
    MEM_SEG_ACCESS_ATOMIC = 8,
} MemSegAccessFlags;

typedef enum MemSegTokenPolicy {
    MEM_SEG_TOKEN_NONE = 0,
    MEM_SEG_TOKEN_PLAIN_TEXT = 1,
    MEM_SEG_TOKEN_SIGNED = 2,
    MEM_SEG_TOKEN_ALL_ENCRYPTED = 3,
    MEM_SEG_TOKEN_RESERVED = 4,
} MemSegTokenPolicy;

typedef struct RaInfo {
    int32_t mode;
    uint32_t phyId;
} RaInfo;

typedef union HccpEid {
    uint8_t raw[16];
    struct {
        uint64_t reserved;
        uint32_t prefix;
        uint32_t addr;
    } in4;
    struct {
        uint64_t subnetPrefix;
        uint64_t interfaceId;
    } in6;
} HccpEid;

typedef struct HccpDevEidInfo {
    char name[64];
    uint32_t type;
    uint32_t eidIndex;
    HccpEid eid;
    uint32_t dieId;
    uint32_t chipId;
    uint32_t funcId;
    uint32_t devFeature;
} HccpDevEidInfo;

typedef struct CtxInitCfg {
    int32_t mode;
} CtxInitCfg;

typedef struct CtxInitAttr {
    uint32_t phyId;
    struct {
        uint32_t eidIndex;
        uint32_t resv0;
        HccpEid eid;
    } ub;
    uint32_t resv[16];
} CtxInitAttr;

typedef union TpTypeCap {
    struct {
        uint32_t rtp : 1;
        uint32_t ctp : 1;
        uint32_t utp : 1;
        uint32_t reserved : 29;
    } bs;
    uint32_t value;
} TpTypeCap;

typedef union TpFeature {
    struct {
        uint32_t rmMultiPath : 1;
        uint32_t rcMultiPath : 1;
        uint32_t reserved : 30;
    } bs;
    uint32_t value;
} TpFeature;

typedef union TpTypeEn {
    struct {
        uint32_t rtp : 1;
        uint32_t ctp : 1;
        uint32_t utp : 1;
        uint32_t reserved : 29;
    } bs;
    uint32_t value;
} TpTypeEn;

typedef struct CtxSlInfo {
    uint32_t SL;
    TpTypeEn tpType;
} CtxSlInfo;

typedef struct DevBaseAttr {
    uint32_t sqMaxDepth;
    uint32_t rqMaxDepth;
    uint32_t sqMaxSge;
    uint32_t rqMaxSge;
    struct {
        uint32_t maxJfsInlineLen;
        uint32_t maxJfsRsge;
        uint32_t dieId;
        uint32_t chipId;
        uint32_t funcId;
        TpTypeCap rmTpCap;
        TpTypeCap rcTpCap;
        TpTypeCap umTpCap;
        TpFeature tpFeat;
        CtxSlInfo priorityInfo[16];
        uint32_t resv0;
    } ub;
    uint32_t maxReadSize;
    uint32_t maxWriteSize;
    uint64_t maxMsgSize;
    uint32_t resv[12];
} DevBaseAttr;

typedef struct HccpTokenId {
    uint32_t tokenId;
} HccpTokenId;

typedef struct HccpMemInfo {
    uint64_t addr;
    uint64_t size;
} HccpMemInfo;

typedef union RegSegFlag {
    struct {
        uint32_t tokenPolicy : 3;
        uint32_t cacheable : 1;
        uint32_t dsva : 1;
        uint32_t access : 6;
        uint32_t nonPin : 1;
        uint32_t userIova : 1;
        uint32_t tokenIdValid : 1;
        uint32_t reserved : 18;
    } bs;
    uint32_t value;
} RegSegFlag;

typedef struct MemRegAttr {
    HccpMemInfo mem;
    struct {
        RegSegFlag flags;
        uint32_t tokenValue;
        void *tokenIdHandle;
    } ub;
    uint32_t resv[8];
} MemRegAttr;

typedef struct MemKey {
    uint8_t value[128];
    uint8_t size;
} MemKey;

typedef struct MemRegInfo {
    MemKey key;
    struct {
        uint32_t tokenId;
        uint64_t targetSegHandle;
    } ub;
    uint32_t resv[8];
} MemRegInfo;

typedef struct MrRegInfoT {
    MemRegAttr in;
    MemRegInfo out;
} MrRegInfoT;

typedef union ImportSegFlag {
    struct {
        uint32_t cacheable : 1;
        uint32_t access : 6;
        uint32_t mapping : 1;
        uint32_t reserved : 24;
    } bs;
    uint32_t value;
} ImportSegFlag;

typedef struct MemImportAttr {
    MemKey key;
    struct {
        ImportSegFlag flags;
        uint64_t mappingAddr;
        uint32_t tokenValue;
    } ub;
    uint32_t resv[4];
} MemImportAttr;

typedef struct MemImportInfo {
    struct {
        uint64_t targetSegHandle;
    } ub;
    uint32_t resv[4];
} MemImportInfo;

typedef struct MrImportInfoT {
    MemImportAttr in;
    MemImportInfo out;
} MrImportInfoT;

typedef enum JfcMode {
    JFC_MODE_NORMAL = 0,
    JFC_MODE_STARS_POLL = 1,
    JFC_MODE_CCU_POLL = 2,
    JFC_MODE_USER_CTL_NORMAL = 3,
    JFC_MODE_MAX = 4,
} JfcMode;

typedef union JfcFlag {
    struct {
        uint32_t lockFree : 1;
        uint32_t jfcInline : 1;
        uint32_t reserved : 30;
    } bs;
    uint32_t value;
} JfcFlag;

typedef struct CqCreateAttr {
    void *chanHandle;
    uint32_t depth;
    struct {
        uint64_t userCtx;
        JfcMode mode;
        uint32_t ceqn;
        JfcFlag flag;
        struct {
            bool valid;
            uint32_t cqeFlag;
        } ccuExCfg;
    } ub;
} CqCreateAttr;

typedef struct CqCreateInfo {
    uint64_t va;
    uint32_t id;
    uint32_t cqeSize;
    uint64_t bufAddr;
    uint64_t swdbAddr;
} CqCreateInfo;

typedef struct CqInfoT {
    CqCreateAttr in;
    CqCreateInfo out;
} CqInfoT;

typedef enum TransportModeT {
    CONN_RM = 1,
} TransportModeT;

typedef enum JettyMode {
    JETTY_MODE_URMA_NORMAL = 0,
    JETTY_MODE_CACHE_LOCK_DWQE = 1,
    JETTY_MODE_CCU = 2,
    JETTY_MODE_USER_CTL_NORMAL = 3,
    JETTY_MODE_CCU_TA_CACHE = 4,
    JETTY_MODE_MAX = 5,
} JettyMode;

typedef union JettyFlag {
    struct {
        uint32_t shareJfr : 1;
        uint32_t reserved : 31;
    } bs;
    uint32_t value;
} JettyFlag;

typedef union JfsFlag {
    struct {
        uint32_t lockFree : 1;
        uint32_t errorSuspend : 1;
        uint32_t outorderComp : 1;
        uint32_t orderType : 8;
        uint32_t multiPath : 1;
        uint32_t reserved : 20;
    } bs;
    uint32_t value;
} JfsFlag;

typedef struct JettyQueCfgEx {
    uint32_t buffSize;
    uint64_t buffVa;
} JettyQueCfgEx;

typedef union CstmJfsFlag {
    struct {
        uint32_t sqCstm : 1;
        uint32_t dbCstm : 1;
        uint32_t dbCtlCstm : 1;
        uint32_t reserved : 29;
    } bs;
    uint32_t value;
} CstmJfsFlag;

typedef struct QpCreateAttr {
    void *scqHandle;
    void *rcqHandle;
    void *srqHandle;
    uint32_t sqDepth;
    uint32_t rqDepth;
    TransportModeT transportMode;
    struct {
        JettyMode mode;
        uint32_t jettyId;
        JettyFlag flag;
        JfsFlag jfsFlag;
        void *tokenIdHandle;
        uint32_t tokenValue;
        uint8_t priority;
        uint8_t rnrRetry;
        uint8_t errTimeout;
        union {
            struct {
                JettyQueCfgEx sq;
                bool piType;
                CstmJfsFlag cstmFlag;
                uint32_t sqebbNum;
            } extMode;
            struct {
                bool lockFlag;
                uint32_t sqeBufIdx;
            } taCacheMode;
        };
    } ub;
    uint32_t resv[16];
} QpCreateAttr;

typedef struct QpKey {
    uint8_t value[64];
    uint8_t size;
} QpKey;

typedef struct QpCreateInfo {
    QpKey key;
    struct {
        uint32_t uasid;
        uint32_t id;
        uint64_t sqBuffVa;
        uint64_t wqebbSize;
        uint64_t dbAddr;
        uint32_t dbTokenId;
        uint32_t shareInfoLen;
        uint64_t shareInfoAddr;
    } ub;
    uint64_t va;
    uint32_t resv[16];
} QpCreateInfo;

typedef enum JettyImportMode {
    JETTY_IMPORT_MODE_NORMAL = 0,
    JETTY_IMPORT_MODE_EXP = 1,
    JETTY_IMPORT_MODE_MAX = 2,
} JettyImportMode;

typedef enum JettyGrpPolicy {
    JETTY_GRP_POLICY_RR = 0,
    JETTY_GRP_POLICY_HASH_HINT = 1,
    JETTY_GRP_POLICY_MAX = 2,
} JettyGrpPolicy;

typedef enum TargetType {
    TARGET_TYPE_JFR = 0,
    TARGET_TYPE_JETTY = 1,
    TARGET_TYPE_JETTY_GROUP = 2,
    TARGET_TYPE_MAX = 3,
} TargetType;

typedef union ImportJettyFlag {
    struct {
        uint32_t tokenPolicy : 3;
        uint32_t orderType : 8;
        uint32_t shareTp : 1;
        uint32_t reserved : 20;
    } bs;
    uint32_t value;
} ImportJettyFlag;

typedef struct JettyImportExpCfg {
    uint64_t tpHandle;
    uint64_t peerTpHandle;
    uint64_t tag;
    uint32_t txPsn;
    uint32_t rxPsn;
    uint32_t rsv[16];
} JettyImportExpCfg;

typedef struct QpImportAttr {
    QpKey key;
    struct {
        JettyImportMode mode;
        uint32_t tokenValue;
        JettyGrpPolicy policy;
        TargetType type;
        ImportJettyFlag flag;
        JettyImportExpCfg expImportCfg;
        uint32_t tpType;
    } ub;
    uint32_t resv[7];
} QpImportAttr;

typedef struct QpImportInfo {
    struct {
        uint64_t tjettyHandle;
        uint32_t tpn;
    } ub;
    uint32_t resv[8];
} QpImportInfo;

typedef struct QpImportInfoT {
    QpImportAttr in;
    QpImportInfo out;
} QpImportInfoT;

typedef union GetTpCfgFlag {
    struct {
        uint32_t ctp : 1;
        uint32_t rtp : 1;
        uint32_t utp : 1;
        uint32_t uboe : 1;
        uint32_t preDefined : 1;
        uint32_t dynamicDefined : 1;
        uint32_t udp : 5;
        uint32_t groupId : 15;
        uint32_t reserved : 6;
    } bs;
    uint32_t value;
} GetTpCfgFlag;

typedef struct GetTpCfg {
    GetTpCfgFlag flag;
    TransportModeT transMode;
    HccpEid localEid;
    HccpEid peerEid;
} GetTpCfg;

typedef struct HccpTpInfo {
    uint64_t tpHandle;
    uint32_t resv;
} HccpTpInfo;

typedef struct __attribute__((packed)) TpAttr {
    uint16_t retryTimesInit : 3;
    uint16_t at : 5;
    uint8_t sip[16];
    uint8_t dip[16];
    uint8_t sma[6];
    uint8_t dma[6];
    uint16_t vlanId : 12;
    uint16_t vlanEn : 1;
    uint16_t dscp : 6;
    uint16_t atTimes : 5;
    uint16_t sl : 4;
    uint16_t : 4;
    uint8_t ttl;
    uint16_t ackUdpSrcport;
    uint16_t dataUdpSrcport;
    uint16_t udpSrcportRange : 4;
    uint16_t sprayEn : 1;
    uint16_t udpGlobalEn : 1;
    uint16_t reserve0 : 2;
    uint16_t slBitmap;
    uint16_t dscpConfigMode : 1;
    uint16_t reserve1 : 7;
    uint8_t reserved[70];
} TpAttr;

typedef struct WrSgeList {
    uint64_t addr;
    uint32_t len;
    void *lmemHandle;
} WrSgeList;

typedef enum RaUbOpcode {
    RA_UB_OPC_WRITE = 0,
    RA_UB_OPC_WRITE_NOTIFY = 2,
    RA_UB_OPC_READ = 16,
    RA_UB_OPC_NOP = 81,
    RA_UB_OPC_LAST = 82,
} RaUbOpcode;

typedef union JfsWrFlag {
    struct {
        uint32_t placeOrder : 2;
        uint32_t compOrder : 1;
        uint32_t fence : 1;
        uint32_t solicitedEnable : 1;
        uint32_t completeEnable : 1;
        uint32_t inlineFlag : 1;
        uint32_t reserved : 25;
    } bs;
    uint32_t value;
} JfsWrFlag;

typedef struct WrNotifyInfo {
    uint64_t notifyData;
    uint64_t notifyAddr;
    void *notifyHandle;
} WrNotifyInfo;

typedef struct WrReduceInfo {
    bool reduceEn;
    uint8_t reduceOpcode;
    uint8_t reduceDataType;
} WrReduceInfo;

typedef struct SendWrData {
    WrSgeList *sges;
    uint32_t numSge;
    uint8_t *inlineData;
    uint32_t inlineSize;
    uint64_t remoteAddr;
    void *rmemHandle;
    union {
        struct {
            uint64_t wrId;
            RaWrOpcode opcode;
            uint32_t flags;
            WrAuxInfo aux;
        } rdma;
        struct {
            uint64_t userCtx;
            RaUbOpcode opcode;
            JfsWrFlag flags;
            void *remQpHandle;
            WrNotifyInfo notifyInfo;
            WrReduceInfo reduceInfo;
        } ub;
    };
    uint32_t immData;
    uint32_t resv[16];
} SendWrData;

typedef struct UbPostInfo {
    uint16_t funcId : 7;
    uint16_t dieId : 1;
    uint16_t rsv : 8;
    uint16_t jettyId;
    uint16_t piVal;
    uint8_t dwqe[128];
    uint16_t dwqeSize;
} UbPostInfo;

typedef union SendWrResp {
    WqeInfoT wqeTmp;
    DbInfo db;
    UbPostInfo doorbellInfo;
    uint8_t resv[384];
} SendWrResp;

typedef struct IpInfo {
    int32_t family;
    HccpIpAddr ip;
    uint32_t resv[2];
} IpInfo;

typedef enum HccnCfgKey {
    HCCN_CFG_UDP_PORT_MODE = 0,
    HCCN_CFG_MULTI_QP_COUNT = 1,
    HCCN_CFG_MULTI_QP_UDP_PORTS = 2,
    HCCN_CFG_RESV_MEM_INFO = 3,
    HCCN_CFG_QOS_DSCP = 4,
    HCCN_CFG_KEY_INVALID = 5,
} HccnCfgKey;

typedef enum IdType {
    PHY_ID_VNIC_IP = 0,
    SDID_VNIC_IP = 1,
} IdType;

#endif
