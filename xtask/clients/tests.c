/* The tests. Each function runs on every rank, for the same number of steps. */
#include "bench.h"

enum { TAG_DATA = 1, TAG_ACK, TAG_LAST, TAG_NEVER = 1000 };

/* Long enough that a waiting rank has stopped spinning and gone to sleep. */
static const double DOZE_S = 2e-3;

static char signal_out, signal_in;

static void send_data(int peer, size_t count) {
    while (count--) post_send(peer, next_buffer(&outgoing), options.message_size, TAG_DATA);
}

static void receive_data(int peer, size_t count) {
    while (count--) post_receive(peer, next_buffer(&incoming), options.message_size, TAG_DATA);
}

/* Nothing polls between a send and the next receive, so no message is unexpected. */
static void latency(uint64_t steps) {
    int peer = !rank;
    if (rank == 1) {
        receive_data(peer, 1);
        wait_all();
    }
    while (steps--) {
        send_data(peer, 1);
        if (rank == 0 || steps) receive_data(peer, 1);
        wait_all();
    }
}

static void park_receives(void) {
    static uint64_t never;
    for (size_t index = 0; index < options.size; index++)
        park_receive(&never, sizeof never, TAG_NEVER + index);
}

static void wakeup(uint64_t steps) {
    if (rank == 1) {
        latency(steps);
        return;
    }
    while (steps--) {
        double start = now(), end;
        while ((end = now()) - start < DOZE_S) {}
        untimed += end - start;
        latency(1);
    }
}

static void send_windows(int peer, uint64_t steps) {
    while (steps--) {
        send_data(peer, options.window);
        post_receive(peer, &signal_in, 1, TAG_ACK);
        wait_all();
    }
}

static void receive_windows(int first, int last, uint64_t steps) {
    while (steps--) {
        for (int peer = first; peer <= last; peer++) receive_data(peer, options.window);
        wait_all();
        for (int peer = first; peer <= last; peer++) post_send(peer, &signal_out, 1, TAG_ACK);
    }
    wait_all();
}

static void rate(uint64_t steps) {
    if (rank == 0) send_windows(1, steps);
    else receive_windows(0, 0, steps);
}

static void incast(uint64_t steps) {
    if (rank == 0) receive_windows(1, ranks - 1, steps);
    else send_windows(0, steps);
}

/* The other side's window is the acknowledgement. */
static void duplex(uint64_t steps) {
    while (steps--) {
        receive_data(!rank, options.window);
        send_data(!rank, options.window);
        wait_all();
    }
}

/* The receiver posts nothing for a window until a marker sent after it has come. */
static void unexpected(uint64_t steps) {
    while (steps--) {
        if (rank == 0) {
            send_data(1, options.window);
            post_send(1, &signal_out, 1, TAG_LAST);
            post_receive(1, &signal_in, 1, TAG_ACK);
            wait_all();
        } else {
            post_receive(0, &signal_in, 1, TAG_LAST);
            wait_all();
            receive_windows(0, 0, 1);
        }
    }
}

/* In the one-sided tests, rank 1 makes progress while it waits for its next order. */

static void share_blank(void) {
    char *region = share_region(options.message_size);
    memset(region, 0, options.message_size);
    /* From here on, the region is cleared and checked as a receive buffer is. */
    if (rank == 1 && !has(ATOMIC)) incoming = (struct buffers){.first = region, .slots = 1};
}

static void share_pattern(void) {
    fill_pattern(share_region(options.message_size), options.message_size);
}

static void write_windows(uint64_t steps) {
    if (rank == 1) next_buffer(&incoming);
    while (rank == 0 && steps--) {
        for (size_t index = 0; index < options.window; index++)
            post_write(next_buffer(&outgoing), options.message_size);
        wait_writes();
    }
}

static void reads(uint64_t steps) {
    while (rank == 0 && steps--) {
        post_read(next_buffer(&incoming), options.message_size);
        wait_all();
    }
}

static void fetch_adds(uint64_t steps) {
    static const uint64_t one = 1;
    static uint64_t total, previous;
    if (rank == 1) return;
    for (total += steps; steps--;) {
        post_fetch_add(&one, &previous);
        wait_all();
    }
    if (previous + 1 != total) quit(EXIT_FAILURE, "an addition was lost or repeated");
}

const struct test common_tests[] = {
    {"latency", 0, NULL, latency, 2},
    {"deep", COUNT_SIZE, park_receives, latency, 2},
    {"wakeup", SLEEPS, NULL, wakeup, 1},
    {"first", ONCE, NULL, latency, 1},
    {"rate", STREAMS, NULL, rate, 1},
    {"duplex", STREAMS | DUPLEX, NULL, duplex, 2},
    {"unexpected", STREAMS, NULL, unexpected, 1},
    {"incast", STREAMS | CROWDED, NULL, incast, MAX_RANKS - 1},
    {"write", STREAMS | ONE_SIDED, share_blank, write_windows, 1},
    {"read", ONE_SIDED, share_pattern, reads, 1},
    {"atomic", ONE_SIDED | ATOMIC, share_blank, fetch_adds, 1},
    {0},
};
