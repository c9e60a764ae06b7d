/* Times a copy of <bytes> on huge pages with non-temporal stores, half on each of two cores.
 * An all-reduce must read and write as much as its ranks' buffers hold, so this bounds it.
 *
 *   copy_limit <bytes>
 */
#ifndef __x86_64__
#error "the copy limit is written for x86-64 only"
#endif

#include <immintrin.h>
#include <string.h>

#include "forks.h"

#define CORES 2
#define HUGE_PAGE (2 << 20)

#ifdef __AVX__
typedef __m256 Vector;
#define STREAM _mm256_stream_ps
#else
typedef __m128 Vector;
#define STREAM _mm_stream_ps
#endif

struct Job {
    size_t bytes;
    float *from, *to;
};

static void run(const Job *job) {
    const Vector *from = (const Vector *)job->from, *end = from + job->bytes / sizeof(Vector);
    for (Vector *to = (Vector *)job->to; from < end; from++, to++) STREAM((float *)to, *from);
    _mm_sfence();
}

static void clear_output(const Job *job) { memset(job->to, 0, job->bytes); }

static bool is_output_right(const Job *job) { return memcmp(job->from, job->to, job->bytes) == 0; }

static float *allocate(size_t bytes) {
    void *buffer = aligned_alloc(HUGE_PAGE, bytes);
    if (!buffer || madvise(buffer, bytes, MADV_HUGEPAGE) != 0) fail("no huge pages");
    return buffer;
}

int main(int argc, char **argv) {
    if (argc != 2) fail("usage: copy_limit <bytes>");
    size_t bytes = parse_number(argv[1], 1);
    if (bytes % (CORES * HUGE_PAGE) != 0) fail("expected a multiple of 4 MiB");
    fork_ranks(CORES);

    Job job = {bytes / CORES, allocate(bytes / CORES), allocate(bytes / CORES)};
    for (uint32_t i = 0; i < job.bytes / sizeof(float); i++) job.from[i] = input(rank, i);
    measure(&job, rank, 0);
    return 0;
}
