/* The aclnn kernels, as PyTorch calls them. Its last kernel fails the stream. */
#include "ranks.h"

void *aclCreateTensor(const int64_t *shape, uint64_t axes, int type, const int64_t *strides,
                      int64_t offset, int format, const int64_t *, uint64_t, void *data);
void *aclCreateScalar(void *value, int type);
int aclnnInplaceCopyGetWorkspaceSize(void *to, void *from, uint64_t *bytes, void **executor);
int aclnnInplaceCopy(void *workspace, uint64_t bytes, void *executor, aclrtStream);
int aclnnInplaceDivModsGetWorkspaceSize(void *to, void *by, int mode, uint64_t *, void **);
int aclnnInplaceDivMods(void *workspace, uint64_t bytes, void *executor, aclrtStream);
int aclopCompileAndExecute(const char *name);

#define NO_SUCH_OPERATOR 100024
#define LIST(...) ((const int64_t[]){__VA_ARGS__})
#define TENSOR(data, axes, shape, strides, offset) \
    aclCreateTensor(shape, axes, ACL_INT32, strides, offset, 2, NULL, 0, data)
#define RUN(kernel, ...) \
    (kernel##GetWorkspaceSize(__VA_ARGS__, &bytes, &executor) ?: kernel(NULL, 0, executor, stream))

static void kernels(void) {
    const int32_t start[6] = {-7, 9, 20, -30, 41, 50};
    int32_t found[6], *data = allocate(24), *other = allocate(24);
    int64_t two = 2, zero = 0;
    uint64_t bytes;
    void *executor, *three = TENSOR(data, 1, LIST(3), LIST(1), 0);
    void *square = TENSOR(other, 2, LIST(2, 2), LIST(3, 1), 1);
    void *turned = TENSOR(data, 2, LIST(2, 2), LIST(1, 2), 0);
    aclrtEvent gate;
    aclrtStream second;

    CHECK(!TENSOR(data, 1, LIST(-1), LIST(1), 0) && !TENSOR(data, 1, LIST(3), LIST(INT64_MAX), 0));
    EXPECT(ACL_ERROR_RT_PARAM_INVALID, RUN(aclnnInplaceCopy, square, three));
    EXPECT(ACL_ERROR_RT_PARAM_INVALID,
           RUN(aclnnInplaceCopy, TENSOR(other, 1, LIST(3), LIST(0), 0), three));
    EXPECT(ACL_ERROR_RT_PARAM_INVALID,
           RUN(aclnnInplaceCopy, TENSOR(other, 1, LIST(3), LIST(3), 0), three));
    EXPECT(ACL_ERROR_RT_INVALID_HANDLE, aclnnInplaceCopy(NULL, 0, executor, stream));

    /* The inputs arrive after the kernels were queued. */
    OK(aclrtCreateStream(&second) ?: aclrtCreateEvent(&gate) ?: aclrtStreamWaitEvent(stream, gate));
    OK(RUN(aclnnInplaceCopy, square, turned));
    OK(RUN(aclnnInplaceDivMods, square, aclCreateScalar(&two, ACL_INT64), 1));
    upload(data, start, 24);
    upload(other, start, 24);
    OK(aclrtRecordEvent(gate, second) ?: aclrtSynchronizeStream(stream));
    download(found, other, 24);
    OK(memcmp(found, (int32_t[]){-7, -3, 10, -30, 4, -15}, 24));

    OK(RUN(aclnnInplaceDivMods, three, aclCreateScalar(&zero, ACL_INT64), 1));
    CHECK(aclrtSynchronizeStream(stream) != 0);

    /* A caller that misses the refusal of an operator must not read its result. */
    OK(aclrtSynchronizeStream(second));
    EXPECT(NO_SUCH_OPERATOR, aclopCompileAndExecute("Sin"));
    EXPECT(NO_SUCH_OPERATOR, aclrtSynchronizeStream(second));
    OK(aclrtDestroyEvent(gate) ?: aclrtDestroyStream(second) ?: aclrtFree(data) ?: aclrtFree(other));
}

int main(void) { return run_ranks("threads", kernels); }
