/* The benchmarks of `selvedge bench`, for the fabrics that it is compared with.
 *
 * The tests are written once, against the few calls below, and each fabric
 * supplies those calls in a file of its own. So every peer does the same work. */
#pragma once
#define _GNU_SOURCE
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_RANKS = 8, MAX_WINDOW = 64, MAX_CARD = 4096, EXIT_UNSUPPORTED = 77 };

enum trait {
    STREAMS = 1 << 0,    /* Reports a rate rather than a latency. */
    ONE_SIDED = 1 << 1,  /* Rank 0 reads or writes rank 1's memory. */
    ATOMIC = 1 << 2,
    SLEEPS = 1 << 3,     /* Rank 1 waits in the kernel. */
    CROWDED = 1 << 4,    /* More ranks than cores, so waiting must give way. */
    COUNT_SIZE = 1 << 5, /* --size is a count, and messages have 8 bytes. */
    ONCE = 1 << 6,       /* Times the connection and one step. */
    DUPLEX = 1 << 7,     /* Every rank both sends and receives. */
};

struct test {
    const char *name;
    unsigned traits;
    void (*prepare)(void);
    void (*run)(uint64_t steps);
    /* Operations in a step; for STREAMS, windows in a step. */
    unsigned per_step;
};

struct options {
    const struct test *test;
    const char *provider; /* The fabric's own name for its transport. */
    const char *variant;  /* One of a fabric's ways to do the same job. */
    size_t size, message_size, window;
    double seconds;
    uint64_t ignore;
    bool rotate, unaligned;
};

/* main.c */
extern struct options options;
extern int rank, ranks;
extern double untimed; /* Seconds that a test leaves out of its time. */
double now(void);
bool has(enum trait trait);
bool variant_is(const char *name);
_Noreturn void quit(int status, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* tests.c, and the tests that only one fabric has. Each list ends with an empty entry. */
extern const struct test common_tests[], fabric_tests[];

/* buffers.c: equal slots, used in turn. There is one slot unless they rotate. */
struct buffers {
    char *first;
    size_t stride, slots, next;
    bool wrapped;
};
extern struct buffers outgoing, incoming;
void buffers_open(struct buffers *buffers);
void buffers_clear(struct buffers *buffers);
void buffers_check(const struct buffers *buffers);
void fill_pattern(char *bytes, size_t size);
void check_pattern(const char *bytes, size_t size);

static inline char *next_buffer(struct buffers *buffers) {
    char *slot = buffers->first + buffers->next * buffers->stride;
    if (++buffers->next == buffers->slots) {
        buffers->next = 0;
        buffers->wrapped = true;
    }
    return slot;
}

/* fork.c, or mpi.c */
void start_ranks(void);
void finish_ranks(void);
/* fork.c: every rank shows at most MAX_CARD bytes, and can then see the others'. */
void show_card(const void *bytes, size_t size);
const void *card_of(int peer);
void *shared_line(void);

/* What a fabric supplies. Those with a default in defaults.c are optional. */
const char *fabric_version(void);
void fabric_init(void);
void fabric_connect(void);
void fabric_close(void);
void post_send(int peer, const void *bytes, size_t size, uint64_t tag);
void post_receive(int peer, void *bytes, size_t size, uint64_t tag);
/* Posts a receive that `wait_all` does not wait for. */
void park_receive(void *bytes, size_t size, uint64_t tag);
/* Makes progress once, and says whether anything happened. */
bool poll_fabric(void);
/* Waits for everything posted. */
void wait_all(void);
/* Every rank offers a region of this size, and gets its own. Accesses go to rank 1's. */
char *share_region(size_t size);
void post_write(const void *bytes, size_t size);
/* Waits until every write is complete at the target. */
void wait_writes(void);
void post_read(void *bytes, size_t size);
void post_fetch_add(const uint64_t *addend, uint64_t *previous);

/* defaults.c: `wait_all` for a fabric that counts what is pending. */
extern size_t pending;
void sleep_on_fabric(void);
