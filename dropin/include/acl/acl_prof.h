/* Profiling, which programs link to. Every call is refused. */
#ifndef JUMAR_ACL_ACL_PROF_H
#define JUMAR_ACL_ACL_PROF_H

#include "acl_base.h"

/* Nothing reads these, and their values are not the vendor's. */
#define ACL_PROF_ACL_API (1ull << 0)
#define ACL_PROF_TASK_TIME (1ull << 1)
#define ACL_PROF_AICORE_METRICS (1ull << 2)
#define ACL_PROF_AICPU (1ull << 3)
#define ACL_PROF_HCCL_TRACE (1ull << 4)
#define ACL_PROF_MSPROFTX (1ull << 5)
#define ACL_PROF_RUNTIME_API (1ull << 6)

typedef struct aclprofConfig aclprofConfig;
typedef struct aclprofAicoreEvents aclprofAicoreEvents;

typedef enum aclprofAicoreMetrics {
    ACL_AICORE_ARITHMETIC_UTILIZATION = 0,
    ACL_AICORE_PIPE_UTILIZATION = 1,
    ACL_AICORE_MEMORY_BANDWIDTH = 2,
    ACL_AICORE_L0B_AND_WIDTH = 3,
    ACL_AICORE_RESOURCE_CONFLICT_RATIO = 4,
    ACL_AICORE_MEMORY_UB = 5,
    ACL_AICORE_L2_CACHE = 6,
    ACL_AICORE_PIPE_EXECUTE_UTILIZATION = 7,
    ACL_AICORE_MEMORY_ACCESS = 8,
    ACL_AICORE_NONE = 255,
} aclprofAicoreMetrics;

#ifdef __cplusplus
extern "C" {
#endif

aclError aclprofInit(const char *profilerResultPath, size_t length);
aclprofConfig *aclprofCreateConfig(uint32_t *deviceIdList, uint32_t deviceNums,
                                   aclprofAicoreMetrics aicoreMetrics,
                                   const aclprofAicoreEvents *aicoreEvents,
                                   uint64_t dataTypeConfig);
aclError aclprofStart(const aclprofConfig *profilerConfig);
aclError aclprofStop(const aclprofConfig *profilerConfig);
aclError aclprofFinalize(void);

#ifdef __cplusplus
}
#endif

#endif
