/* What a fabric gets for the calls that it leaves out. */
#include "bench.h"

#include <sched.h>

#define DEFAULT __attribute__((weak))
#define LACKS(what) { quit(EXIT_UNSUPPORTED, "has no " what); }
#pragma GCC diagnostic ignored "-Wunused-parameter"

size_t pending;

DEFAULT void wait_all(void) {
    bool sleeps = has(SLEEPS) && rank == 1, yields = has(CROWDED);
    while (pending) {
        if (poll_fabric()) continue;
        if (sleeps) sleep_on_fabric();
        else if (yields) sched_yield();
    }
}

DEFAULT const char *fabric_version(void) { return ""; }
DEFAULT void fabric_init(void) {}
DEFAULT void fabric_connect(void) {}
DEFAULT void fabric_close(void) {}
DEFAULT bool poll_fabric(void) { return false; }
DEFAULT void sleep_on_fabric(void) LACKS("way to sleep")
DEFAULT void park_receive(void *bytes, size_t size, uint64_t tag) LACKS("receive queue")
DEFAULT char *share_region(size_t size) LACKS("regions")
DEFAULT void post_write(const void *bytes, size_t size) LACKS("writes")
DEFAULT void wait_writes(void) LACKS("writes")
DEFAULT void post_read(void *bytes, size_t size) LACKS("reads")
DEFAULT void post_fetch_add(const uint64_t *addend, uint64_t *previous) LACKS("atomics")
