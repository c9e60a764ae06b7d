/* All of ACL that the drop-in has. */
#ifndef JUMAR_ACL_ACL_H
#define JUMAR_ACL_ACL_H

#include "acl_rt.h"

#ifdef __cplusplus
extern "C" {
#endif

aclError aclInit(const char *configPath);
aclError aclFinalize(void);
const char *aclGetRecentErrMsg(void);

#ifdef __cplusplus
}
#endif

#endif
