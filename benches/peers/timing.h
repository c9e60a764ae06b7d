/* How every C program here is timed: the mean microseconds a call, from the first rank's start to
 * the last rank's end. (A rank's own interval would leave out what was sent to it before it got a
 * core.) The ranks must share one host, and so one clock.
 *
 * Nothing here is a mutable global, which SMPI's ranks would share.
 */
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

/* As in `jumar bench`. */
#define WARM_UP_US 20e3
#define TIMED_US 100e3
#define MAX_CALLS 1000000

/* A program defines these. */
typedef struct Job Job;
static void run(const Job *job);
static void clear_output(const Job *job);
static bool is_output_right(const Job *job);
static void barrier(void);
/* Replaces both numbers by their maxima over the ranks: on rank 0, or on all. */
static void maximise(double pair[2], bool on_all);
static void fail(const char *why);

/* Small integers, so that sums over up to 4096 ranks are exact in any order. */
static inline float input(uint32_t rank, uint32_t i) { return (float)(1 + rank + i % 1021); }

static inline float sum_of_inputs(uint32_t ranks, uint32_t i) {
    return (float)(ranks * (ranks + 1) / 2 + ranks * (i % 1021));
}

static inline long long parse_number(const char *text, long long least) {
    char *end;
    long long value = strtoll(text, &end, 10);
    if (end == text || *end != '\0' || value < least || value > 1LL << 32)
        fail("expected a whole number up to 2^32");
    return value;
}

static double now_us(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e6 + (double)now.tv_nsec / 1e3;
}

/* Gives this rank's start, negated, and its end. */
static void run_calls(const Job *job, long long calls, double span[2]) {
    barrier();
    span[0] = -now_us();
    for (long long i = 0; i < calls; i++) run(job);
    span[1] = now_us();
    /* Keeps an early rank's next step from taking a core from one still being timed. */
    barrier();
}

/* Warms up in growing batches, and tells how many calls take TIMED_US at the best pace seen. */
static long long find_pace(const Job *job) {
    double spent = 0, calls = 1, span[2];
    for (long long batch = 1; spent < WARM_UP_US && batch < MAX_CALLS; batch *= 2) {
        run_calls(job, batch, span);
        maximise(span, true);
        double elapsed = span[0] + span[1], at_this_pace = (double)batch * TIMED_US / elapsed;
        if (at_this_pace > calls) calls = at_this_pace;
        spent += elapsed;
    }
    return calls < MAX_CALLS ? (long long)calls : MAX_CALLS;
}

/* After one untimed call, times `calls` more, or if that is 0 as many as suit. Rank 0 prints the
 * time once every rank has checked its result. */
static void measure(const Job *job, int rank, long long calls) {
    double span[2];
    run(job);
    if (calls == 0) calls = find_pace(job);
    clear_output(job);
    run_calls(job, calls, span);
    if (!is_output_right(job)) fail("wrong result");
    maximise(span, false);
    if (rank == 0) printf("time_us %.4f\n", (span[0] + span[1]) / (double)calls);
    fflush(stdout);
}
