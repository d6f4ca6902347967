/* The stream of `tests/instructions`, from C: callgrind counts the functions named for a side. */
#include <selvedge.h>
#include <stdio.h>
#include <stdlib.h>

#define COUNTED __attribute__((noipa)) static

enum { WINDOW = 64, WINDOWS = 500, MOST_POLLS = 1 << 20 };

static SelvedgeEndpoint *sender, *receiver;
static SelvedgeRequest sends[WINDOW], receives[WINDOW];
static uint64_t to, from, given = 42, taken;

static void check(bool condition) {
    if (!condition) abort();
}

/* Returns how many are pending. */
COUNTED int selvedge_c_sending_start(void) {
    int pending = 0;
    for (int nth = 0; nth < WINDOW; nth++) {
        int32_t status = selvedge_send(sender, to, &given, sizeof given, 1, 0, sends + nth);
        if (__builtin_expect(status != SELVEDGE_DONE, 0)) check(status == SELVEDGE_PENDING), pending++;
    }
    return pending;
}

COUNTED int selvedge_c_sending_poll(void) { return selvedge_progress(sender); }

COUNTED void selvedge_c_receiving_post(void) {
    for (int nth = 0; nth < WINDOW; nth++)
        check(selvedge_receive(receiver, from, &taken, sizeof taken, 1, 0, receives + nth) == SELVEDGE_PENDING);
}

COUNTED int selvedge_c_receiving_poll(int left) { return left - selvedge_progress(receiver); }

static uint64_t peer_of(SelvedgeEndpoint *own, SelvedgeEndpoint *other) {
    char address[SELVEDGE_ADDRESS_CHARS];
    uint64_t peer;
    check(selvedge_address(other, address, sizeof address) == 0 && selvedge_add_peer(own, address, &peer) == 0);
    return peer;
}

int main(void) {
    const char *const settings[] = {"transports", "shm", "progress_thread", "off", NULL};
    SelvedgeOptions options = {.settings = settings};
    check(selvedge_open(&options, &sender) == 0 && selvedge_open(&options, &receiver) == 0);
    to = peer_of(sender, receiver), from = peer_of(receiver, sender);
    for (int window = 0; window < WINDOWS; window++) {
        selvedge_c_receiving_post();
        for (int pending = selvedge_c_sending_start(), left = WINDOW, polls = 0; pending || left; polls++) {
            left = selvedge_c_receiving_poll(left);
            pending -= selvedge_c_sending_poll();
            check(polls < MOST_POLLS);
        }
    }
    check(taken == given && receives[WINDOW - 1].completion.status == SELVEDGE_DONE);
    printf("%d\n", WINDOW * WINDOWS);
}
