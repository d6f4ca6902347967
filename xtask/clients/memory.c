/* The memory system's own limits. `latency` hands one cache line to and fro,
 * and `copy` is one core's memcpy. */
#include "bench.h"

#include <stdatomic.h>

static struct line {
    atomic_uint turn;
    char bytes[56];
} *line;

/* The ranks strictly alternate, so both know whose turn comes next. */
static unsigned turn;
static void *wanted;
static size_t wanted_size;

void fabric_connect(void) { line = shared_line(); }

void post_send(int peer, const void *bytes, size_t size, uint64_t tag) {
    (void)peer, (void)tag;
    if (size > sizeof line->bytes) quit(EXIT_UNSUPPORTED, "the message is longer than a line");
    memcpy(line->bytes, bytes, size);
    atomic_store_explicit(&line->turn, ++turn, memory_order_release);
}

void post_receive(int peer, void *bytes, size_t size, uint64_t tag) {
    (void)peer, (void)tag;
    wanted = bytes;
    wanted_size = size;
}

void wait_all(void) {
    if (!wanted) return;
    turn++;
    while (atomic_load_explicit(&line->turn, memory_order_acquire) != turn) {}
    memcpy(wanted, line->bytes, wanted_size);
    wanted = NULL;
}

static void copy(uint64_t steps) {
    for (uint64_t left = rank == 0 ? steps * options.window : 0; left--;) {
        memcpy(next_buffer(&incoming), next_buffer(&outgoing), options.message_size);
        atomic_signal_fence(memory_order_seq_cst);
    }
}

const struct test fabric_tests[] = {{"copy", STREAMS | DUPLEX, NULL, copy, 1}, {0}};
