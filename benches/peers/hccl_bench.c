/* Times HcclAllReduce on fp32 data (sum) as mpi_bench.c times MPI: a process for each rank,
 * buffers that nobody registered, and a wait after each call.
 *
 *   jumar exec --ranks RANKS -- hccl_bench <ranks> <bytes>...
 */
#include <acl/acl.h>
#include <hccl/hccl.h>

#include "forks.h"

#define OK(call) ((call) == 0 ? (void)0 : fail(#call " failed"))

struct Job {
    HcclComm comm;
    aclrtStream stream;
    size_t count, bytes;
    void *send, *recv;
    float *host;
};

static void run(const Job *job) {
    OK(HcclAllReduce(job->send, job->recv, job->count, HCCL_DATA_TYPE_FP32, HCCL_REDUCE_SUM,
                     job->comm, job->stream));
    OK(aclrtSynchronizeStream(job->stream));
}

static void clear_output(const Job *job) { OK(aclrtMemset(job->recv, job->bytes, 0, job->bytes)); }

static bool is_output_right(const Job *job) {
    OK(aclrtMemcpy(job->host, job->bytes, job->recv, job->bytes, ACL_MEMCPY_DEVICE_TO_HOST));
    for (uint32_t i = 0; i < job->count; i++)
        if (job->host[i] != sum_of_inputs(ranks, i)) return false;
    return true;
}

static void time_size(Job *job, size_t bytes) {
    job->count = bytes < sizeof(float) ? 1 : bytes / sizeof(float);
    job->bytes = job->count * sizeof(float);
    job->host = malloc(job->bytes);
    if (!job->host) fail("out of memory");
    for (uint32_t i = 0; i < job->count; i++) job->host[i] = input(rank, i);
    OK(aclrtMalloc(&job->send, job->bytes, ACL_MEM_MALLOC_HUGE_FIRST));
    OK(aclrtMalloc(&job->recv, job->bytes, ACL_MEM_MALLOC_HUGE_FIRST));
    OK(aclrtMemcpy(job->send, job->bytes, job->host, job->bytes, ACL_MEMCPY_HOST_TO_DEVICE));

    measure(job, rank, 0);

    OK(aclrtFree(job->send));
    OK(aclrtFree(job->recv));
    free(job->host);
}

int main(int argc, char **argv) {
    const char *table = getenv("JUMAR_RANK_TABLE");
    if (argc < 3 || !table) fail("usage: jumar exec --ranks N -- hccl_bench N <bytes>...");
    fork_ranks((int)parse_number(argv[1], 1));

    Job job;
    OK(aclInit(NULL));
    OK(aclrtSetDevice(rank));
    OK(aclrtCreateStream(&job.stream));
    OK(HcclCommInitClusterInfo(table, rank, &job.comm));
    for (int i = 2; i < argc; i++) time_size(&job, parse_number(argv[i], 1));
    OK(HcclCommDestroy(job.comm));
    OK(aclrtDestroyStream(job.stream));
    OK(aclrtResetDevice(rank));
    OK(aclFinalize());
    return 0;
}
