/* Options, timing and the report. Rank 0 keeps the time and tells the others how long to run. */
#include "bench.h"

#include <getopt.h>
#include <sched.h>
#include <stdarg.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

enum { TAG_STEPS = 100, TAG_READY, TIME_LIMIT_S = 300, MAX_WINDOW_BYTES = 256 << 20 };

/* MPI libraries keep protocol bits in the tag, and ignore them on every receive. */
static const uint64_t MPI_LIKE_MASK = 3ull << 32;

struct options options = {.provider = "", .variant = "", .size = 8, .seconds = 0.2};
int rank, ranks = 2;
double untimed;

double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec * 1e-9;
}

bool has(enum trait trait) { return options.test->traits & trait; }

bool variant_is(const char *name) { return !strcmp(options.variant, name); }

void quit(int status, const char *format, ...) {
    char text[256];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    fprintf(stderr, "%s\n", text);
    fabric_close();
    _exit(status);
}

static const struct test *find_test(const struct test *list, const char *name) {
    for (; list->name; list++)
        if (!strcmp(list->name, name)) return list;
    return NULL;
}

static void parse_options(int argc, char **argv) {
    static const struct option known[] = {
        {"provider", required_argument, NULL, 'p'}, {"variant", required_argument, NULL, 'v'},
        {"size", required_argument, NULL, 'n'},     {"seconds", required_argument, NULL, 's'},
        {"rotate", no_argument, NULL, 'r'},         {"unaligned", no_argument, NULL, 'u'},
        {"masked", no_argument, NULL, 'm'},         {0},
    };
    for (int option; (option = getopt_long(argc, argv, "", known, NULL)) != -1;) {
        switch (option) {
        case 'p': options.provider = optarg; break;
        case 'v': options.variant = optarg; break;
        case 'n': options.size = strtoull(optarg, NULL, 10); break;
        case 's': options.seconds = strtod(optarg, NULL); break;
        case 'r': options.rotate = true; break;
        case 'u': options.unaligned = true; break;
        case 'm': options.ignore = MPI_LIKE_MASK; break;
        default: exit(EXIT_FAILURE);
        }
    }
    if (optind + 1 != argc || !options.size) quit(EXIT_FAILURE, "usage: %s TEST --size N", *argv);
    options.test = find_test(fabric_tests, argv[optind]) ?: find_test(common_tests, argv[optind]);
    if (!options.test) quit(EXIT_FAILURE, "no test is named %s", argv[optind]);

    options.message_size = has(COUNT_SIZE | ATOMIC) ? 8 : options.size;
    options.window = MAX_WINDOW_BYTES / options.message_size ?: 1;
    if (options.window > MAX_WINDOW) options.window = MAX_WINDOW;
    if (has(CROWDED)) ranks = MAX_RANKS;
}

/* Takes the core whose place among those allowed is this rank. */
static void pin(void) {
    cpu_set_t allowed, own;
    if (has(CROWDED) || sched_getaffinity(0, sizeof allowed, &allowed)) return;
    int place = rank % CPU_COUNT(&allowed);
    CPU_ZERO(&own);
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++)
        if (CPU_ISSET(cpu, &allowed) && place-- == 0) CPU_SET(cpu, &own);
    sched_setaffinity(0, sizeof own, &own);
}

/* Gives every rank rank 0's `steps`. Rank 0 returns once all have it. */
static uint64_t agree(uint64_t steps) {
    char ready[MAX_RANKS] = {0};
    if (rank == 0) {
        for (int peer = 1; peer < ranks; peer++) {
            post_send(peer, &steps, sizeof steps, TAG_STEPS);
            post_receive(peer, &ready[peer], 1, TAG_READY);
        }
    } else {
        post_receive(0, &steps, sizeof steps, TAG_STEPS);
        wait_all();
        post_send(0, ready, 1, TAG_READY);
    }
    wait_all();
    return steps;
}

/* Runs ever longer batches, and returns how many steps should fill the time asked for. */
static uint64_t warm_up(void) {
    uint64_t steps = 1, fill = 1;
    while ((steps = agree(steps))) {
        double start = now();
        options.test->run(steps);
        double elapsed = now() - start;
        fill = steps * options.seconds / elapsed + 1;
        /* The first batch also pays for the connection, so it predicts nothing. */
        steps = elapsed < options.seconds / 8 || steps == 1 ? steps * 2 : 0;
    }
    return fill;
}

static void report(uint64_t steps, double seconds) {
    double count = (double)steps * options.test->per_step;
    printf("{\"test\":\"%s\",\"size\":%zu,\"version\":\"%s\",", options.test->name, options.size,
           fabric_version());
    if (has(STREAMS)) {
        double rate = count * options.window / seconds;
        printf("\"messages_per_s\":%f,\"bytes_per_s\":%f}\n", rate, rate * options.message_size);
    } else {
        printf("\"latency_us\":%f}\n", seconds * 1e6 / count);
    }
    fflush(stdout);
}

int main(int argc, char **argv) {
    parse_options(argc, argv);
    start_ranks();
    alarm(TIME_LIMIT_S);
    pin();
    bool one_way = has(STREAMS) && !has(DUPLEX), sends = (rank == 0) != has(CROWDED);
    if (!one_way || sends) buffers_open(&outgoing);
    if (!one_way || !sends) buffers_open(&incoming);
    fabric_init();

    uint64_t steps = 1;
    double start = now();
    fabric_connect();
    if (options.test->prepare) options.test->prepare();
    if (!has(ONCE)) {
        steps = warm_up();
        buffers_clear(&incoming);
        steps = agree(steps);
        untimed = 0;
        start = now();
    }
    options.test->run(steps);
    double seconds = now() - start - untimed;

    agree(0);
    buffers_check(&incoming);
    finish_ranks();
    if (rank == 0) report(steps, seconds);
    return EXIT_SUCCESS;
}
