/* UB, on the 950. */
#ifndef JUMAR_HCCP_HCCP_UB_H
#define JUMAR_HCCP_HCCP_UB_H

#include "hccp_ub_types.h"

#ifdef __cplusplus
extern "C" {
#endif

int32_t RaGetAsyncReqResult(void *reqHandle, int32_t *reqResult);
int32_t RaGetDevEidInfoNum(RaInfo info, uint32_t *num);
int32_t RaGetDevEidInfoList(RaInfo info, HccpDevEidInfo *infoList, uint32_t *num);
int32_t RaCtxInit(CtxInitCfg *cfg, CtxInitAttr *attr, void **ctxHandle);
int32_t RaCtxDeinit(void *ctxHandle);
int32_t RaGetDevBaseAttr(void *ctxHandle, DevBaseAttr *attr);
int32_t RaCtxTokenIdAlloc(void *ctxHandle, HccpTokenId *info, void **tokenIdHandle);
int32_t RaCtxTokenIdFree(void *ctxHandle, void *tokenIdHandle);
int32_t RaCtxLmemRegister(void *ctxHandle, MrRegInfoT *lmemInfo, void **lmemHandle);
int32_t RaCtxLmemUnregister(void *ctxHandle, void *lmemHandle);
int32_t RaCtxRmemImport(void *ctxHandle, MrImportInfoT *rmemInfo, void **rmemHandle);
int32_t RaCtxRmemUnimport(void *ctxHandle, void *rmemHandle);
int32_t RaCtxCqCreate(void *ctxHandle, CqInfoT *info, void **cqHandle);
int32_t RaCtxCqDestroy(void *ctxHandle, void *cqHandle);
int32_t RaCtxQpCreate(void *ctxHandle, QpCreateAttr *attr, QpCreateInfo *info, void **qpHandle);
int32_t RaCtxQpDestroy(void *qpHandle);
int32_t RaCtxQpImport(void *ctxHandle, QpImportInfoT *qpInfo, void **remQpHandle);
int32_t RaCtxQpUnimport(void *ctxHandle, void *remQpHandle);
int32_t RaGetTpInfoListAsync(void *ctxHandle, GetTpCfg *cfg, HccpTpInfo *infoList, uint32_t *num,
                             void **reqHandle);
int32_t RaGetTpAttrAsync(void *ctxHandle, uint64_t tpHandle, uint32_t *attrBitmap, TpAttr *attr,
                         void **reqHandle);
int32_t RaSetTpAttrAsync(void *ctxHandle, uint64_t tpHandle, uint32_t attrBitmap, TpAttr *attr,
                         void **reqHandle);
int32_t RaBatchSendWr(void *qpHandle, SendWrData *wrList, SendWrResp *opResp, uint32_t num,
                      uint32_t *completeNum);
int32_t RaCtxUpdateCi(void *qpHandle, uint16_t ci);
int32_t RaGetEidByIp(void *ctxHandle, IpInfo *ip, HccpEid *eid, uint32_t *num);
int32_t RaGetHccnCfg(RaInfo *info, HccnCfgKey key, char *value, uint32_t *valueLen);
int32_t RaSocketGetVnicIpInfos(uint32_t phyId, IdType type, uint32_t *ids, uint32_t num,
                               IpInfo *infos);

#ifdef __cplusplus
}
#endif

#endif
