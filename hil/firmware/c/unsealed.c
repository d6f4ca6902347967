/* A library without the feature `sealing` sends only where both sides trust the network. */

#include "wire.h"

static char secret[] = "a secret of the job";
static bool was_seen;

static void look(uint8_t *bytes, size_t len) {
    was_seen |= contains(bytes, len, secret);
}

static unsigned questions;

/* It trusts the address that is dialled, and not the one that answers. */
static bool only_at_first(void *context, const SelvedgeSocket *peer) {
    return questions++ == 0;
}

/* Returns how a send from port 1 to port 2 ends. */
static int32_t send_between(SelvedgeJudge dialler, SelvedgeJudge listener) {
    SelvedgeSetup first = setup_for(1), second = setup_for(2);
    first.network.options.is_trusted = dialler, second.network.options.is_trusted = listener;
    SelvedgeCard *card = open_card(first);
    open_card(second);
    uint64_t peer = peer_at(card, 2);
    return call(card, WORK(SELVEDGE_SEND, peer, secret, sizeof secret, .flags = SELVEDGE_DELIVERED)).status;
}

static bool has_refused(unsigned port) {
    return ports[port].discards[SELVEDGE_DISCARD_NEEDS_SEALING] > 0 && !was_seen;
}

int main(void) {
    selvedge_set_hooks(fail, fail);
    tap = look;
    static uint8_t storage[128 * 1024];
    SelvedgeSetup setup = setup_for(1);
    SelvedgeCard *card;
    CHECK(selvedge_open(&setup, storage, sizeof storage, &card) == SELVEDGE_INVALID && error_says("`sealing`"));
    CHECK(send_between(never, always) == SELVEDGE_UNREACHABLE && has_refused(1));
    CHECK(send_between(always, never) == SELVEDGE_UNREACHABLE && has_refused(2));
    CHECK(send_between(only_at_first, always) == SELVEDGE_UNREACHABLE && has_refused(2));
    CHECK(send_between(always, always) == 0 && was_seen);
    return 0;
}
