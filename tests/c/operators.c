/* Checks the data of every operator. Usage: operators threads|forks|launched [uniform] */
#include "ranks.h"

enum { COUNT = 37, ROOM = MAX_RANKS * (COUNT + 2), UNTOUCHED = -7, LARGE = 700001 };

static int has_v_forms;
static __thread int32_t *from, *to, expected[ROOM];
/* Differs from call to call, so that no call passes on an earlier one's data. */
static __thread int turn;

static int32_t input(int of_rank, int index) {
    return (of_rank * 7919 + index * 104729 + turn * 1299709 + of_rank * index * 31) % 20011 - 10000;
}

static int32_t reduced(HcclReduceOp op, int index) {
    int32_t value = input(0, index);
    for (int r = 1; r < ranks; r++) {
        int32_t next = input(r, index);
        if (op == HCCL_REDUCE_SUM) value += next;
        else if (op == HCCL_REDUCE_PROD) value = (int32_t)((uint32_t)value * (uint32_t)next);
        else if ((op == HCCL_REDUCE_MAX) == (next > value)) value = next;
    }
    return value;
}

static void prepare(void) {
    int32_t values[ROOM];
    turn++;
    for (int i = 0; i < ROOM; i++) values[i] = input(rank, i), expected[i] = UNTOUCHED;
    upload(from, values, sizeof values);
    upload(to, expected, sizeof expected);
}

static void expect_block(int at, int count, int of_rank, int first) {
    for (int i = 0; i < count; i++) expected[at + i] = input(of_rank, first + i);
}

static void expect_reduced(int count, HcclReduceOp op, int first) {
    for (int i = 0; i < count; i++) expected[i] = reduced(op, first + i);
}

/* Makes the call, checks all of the output, and sets up the next. */
#define RUN(call) (OK(call), verify(#call, __LINE__))

static void verify(const char *what, int line) {
    int32_t found[ROOM];
    OK(aclrtSynchronizeStream(stream));
    download(found, to, sizeof found);
    for (int i = 0; i < ROOM; i++) expect(expected[i], found[i], what, __FILE__, line);
    prepare();
}

static void uniform(void) {
    int root = ranks / 2;
    for (HcclReduceOp op = HCCL_REDUCE_SUM; op <= HCCL_REDUCE_MIN; op++) {
        expect_reduced(COUNT, op, 0);
        RUN(HcclAllReduce(from, to, COUNT, I32, op, comm, stream));
    }
    if (rank == root) expect_reduced(COUNT, HCCL_REDUCE_MAX, 0);
    RUN(HcclReduce(from, to, COUNT, I32, HCCL_REDUCE_MAX, root, comm, stream));
    expect_reduced(COUNT, SUM, rank * COUNT);
    RUN(HcclReduceScatter(from, to, COUNT, I32, SUM, comm, stream));
    expect_block(0, COUNT, root, rank * COUNT);
    RUN(HcclScatter(rank == root ? from : NULL, to, COUNT, I32, root, comm, stream));
    for (int r = 0; r < ranks; r++) expect_block(r * COUNT, COUNT, r, 3);
    RUN(HcclAllGather(from + 3, to, COUNT, I32, comm, stream));
    for (int r = 0; r < ranks; r++) expect_block(r * COUNT, COUNT, r, rank * COUNT);
    RUN(HcclAlltoAll(from, COUNT, I32, to, COUNT, I32, comm, stream));
    RUN(HcclBarrier(comm, stream));
}

static void copy_in(int at) {
    OK(aclrtMemcpyAsync(to + at, 4 * COUNT, from, 4 * COUNT, ACL_MEMCPY_DEVICE_TO_DEVICE, stream));
}

/* Each follows a copy on the same stream. */
static void in_place(void) {
    copy_in(0), expect_reduced(COUNT, SUM, 0);
    RUN(HcclAllReduce(to, to, COUNT, I32, SUM, comm, stream));
    copy_in(0), expect_block(0, COUNT, ranks - 1, 0);
    RUN(HcclBroadcast(to, COUNT, I32, ranks - 1, comm, stream));
    copy_in(rank * COUNT);
    for (int r = 0; r < ranks; r++) expect_block(r * COUNT, COUNT, r, 0);
    RUN(HcclAllGather(to + rank * COUNT, to, COUNT, I32, comm, stream));
}

/* Rank 1 has nothing to move. */
static int count_between(int a, int b) { return a == 1 || b == 1 ? 0 : (5 * a + 3 * b + 4) % COUNT; }

/* Blocks lie apart, in falling order. */
static int start_of(int r) { return (ranks - 1 - r) * (COUNT + 2) + 1; }

static void varied(void) {
    uint64_t counts[MAX_RANKS], sent[MAX_RANKS], received[MAX_RANKS], starts[MAX_RANKS];
    uint64_t matrix[MAX_RANKS * MAX_RANKS];
    int32_t *own_from = rank == 1 ? NULL : from, *own_to = rank == 1 ? NULL : to;
    for (int r = 0; r < ranks; r++) {
        counts[r] = count_between(r, 0), starts[r] = start_of(r);
        sent[r] = count_between(rank, r), received[r] = count_between(r, rank);
        for (int peer = 0; peer < ranks; peer++) matrix[r * ranks + peer] = count_between(r, peer);
    }
    for (int r = 0; r < ranks; r++) expect_block(starts[r], received[r], r, starts[rank]);
    RUN(HcclAlltoAllV(own_from, sent, starts, I32, own_to, received, starts, I32, comm, stream));
    for (int r = 0, at = 0; r < ranks; at += received[r++]) {
        int first = 0;
        for (int peer = 0; peer < rank; peer++) first += count_between(r, peer);
        expect_block(at, received[r], r, first);
    }
    RUN(HcclAlltoAllVC(own_from, matrix, I32, own_to, I32, comm, stream));
    if (!has_v_forms) {
        EXPECT(HCCL_E_NOT_SUPPORT,
               HcclAllGatherV(from, counts[rank], to, counts, starts, I32, comm, stream));
        return;
    }
    for (int r = 0; r < ranks; r++) expect_block(starts[r], counts[r], r, 0);
    RUN(HcclAllGatherV(own_from, counts[rank], to, counts, starts, I32, comm, stream));
    expect_reduced(counts[rank], SUM, starts[rank]);
    RUN(HcclReduceScatterV(from, counts, starts, own_to, counts[rank], I32, SUM, comm, stream));
}

static void transfers(void) {
    int next = (rank + 1) % ranks, previous = (rank + ranks - 1) % ranks;
    if (rank % 2) {
        expect_block(0, COUNT, previous, 0);
        RUN(HcclRecv(to, COUNT, I32, previous, comm, stream));
    } else {
        RUN(next ? HcclSend(from, COUNT, I32, next, comm, stream) : HCCL_SUCCESS);
    }
    HcclSendRecvItem items[] = {
        {HCCL_SEND, from, 5, I32, next},       {HCCL_SEND, from + 5, 9, I32, next},
        {HCCL_RECV, to + 20, 5, I32, previous}, {HCCL_RECV, to, 9, I32, previous},
        {HCCL_RECV, to + 30, 2, I32, rank},    {HCCL_SEND, from + 1, 2, I32, rank},
    };
    expect_block(20, 5, previous, 0), expect_block(0, 9, previous, 5), expect_block(30, 2, rank, 1);
    RUN(HcclBatchSendRecv(items, 6, comm, stream));

    /* Outside a group, a ring in which all send first would never move. */
    OK(HcclGroupStart());
    OK(HcclGroupStart());
    OK(HcclSend(from, COUNT, I32, next, comm, stream));
    OK(HcclGroupEnd());
    OK(HcclRecv(to, COUNT, I32, previous, comm, stream));
    expect_block(0, COUNT, previous, 0);
    RUN(HcclGroupEnd());
}

/* The even ranks, and the odd ones, each in falling order. */
static void halves(void) {
    uint32_t members[MAX_RANKS], count = 0, own = 0, found;
    for (int r = ranks - 1; r >= 0; r--) {
        if (r == rank) own = count;
        if (r % 2 == rank % 2) expect_block(count * COUNT, COUNT, r, 0), members[count++] = r;
    }
    HcclCommConfig config;
    HcclComm half;
    HcclCommConfigInit(&config);
    OK(HcclCreateSubCommConfig(&comm, count, members, rank % 2, own, &config, &half));
    OK(HcclGetRankId(half, &found));
    EXPECT(own, found);
    RUN(HcclAllGather(from, to, COUNT, I32, half, stream));
    OK(HcclCommDestroy(half));
}

/* More than the staging area holds, from and to pinned memory, with one wait at the end. */
static void large(void) {
    size_t bytes = LARGE * sizeof(float);
    float *device = allocate(bytes), *host;
    OK(aclrtMallocHost((void **)&host, bytes));
    for (int i = 0; i < LARGE; i++) host[i] = (rank + 1) * (i % 1009);
    OK(aclrtMemcpyAsync(device, bytes, host, bytes, ACL_MEMCPY_HOST_TO_DEVICE, stream));
    OK(HcclAllReduce(device, device, LARGE, HCCL_DATA_TYPE_FP32, SUM, comm, stream));
    OK(aclrtMemcpyAsync(host, bytes, device, bytes, ACL_MEMCPY_DEVICE_TO_HOST, stream));
    OK(aclrtSynchronizeStream(stream));
    for (int i = 0; i < LARGE; i++) CHECK(host[i] == ranks * (ranks + 1) / 2 * (i % 1009));
    OK(aclrtFreeHost(host));
    OK(aclrtFree(device));
}

static void all_operators(void) {
    join();
    from = allocate(sizeof expected), to = allocate(sizeof expected);
    prepare();
    in_place(), uniform(), varied(), transfers(), halves(), large();
    OK(aclrtFree(from));
    OK(aclrtFree(to));
    printf("checked %d calls\n", turn - 1);
}

int main(int argc, char **argv) {
    has_v_forms = argc < 3;
    return run_ranks(argv[1], all_operators);
}
