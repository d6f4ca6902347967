/* A card whose window is behind a cache. It echoes one long message, and runs its host's schedule.
 *
 * The library gets only a private copy of the window, so a missing call of a hook stalls the host. */

#include "board.h"

static _Alignas(64) uint32_t cache[64 * 1024 / 4];

static void copy_lines(volatile uint32_t *to, volatile uint32_t *from, void *bytes, size_t len) {
    size_t start = (uintptr_t)bytes - (uintptr_t)cache;
    CHECK(start + len <= sizeof cache);
    for (size_t word = start / 64 * 16; word < (start + len + 63) / 64 * 16; word++) to[word] = from[word];
}

static void clean(void *window, void *bytes, size_t len) {
    copy_lines(window, cache, bytes, len);
}

static void invalidate(void *window, void *bytes, size_t len) {
    copy_lines(cache, window, bytes, len);
}

static bool send_nowhere(void *context, const SelvedgeSocket *to, const uint8_t *bytes, size_t len) {
    (void)context, (void)to, (void)bytes, (void)len;
    return true;
}

static size_t receive_nothing(void *context, SelvedgeSocket *from, uint8_t *bytes, size_t room) {
    (void)context, (void)from, (void)bytes, (void)room;
    return 0;
}

static SelvedgeCompletion call(SelvedgeCard *card, SelvedgeWork work) {
    SelvedgeCompletion done;
    CHECK(selvedge_post(card, &work) == 0);
    while (!selvedge_next_completion(card, &done)) selvedge_progress(card, board_now());
    CHECK(done.status == 0);
    return done;
}

int main(void) {
    static uint8_t storage[256 * 1024], message[100000];
    static SelvedgeSetup setup = {
        .limits = {.peers = 4, .operations = 16, .objects = 4, .offload_bytes = 4096},
        .address = {.ip = {[10] = 0xff, 0xff, 127, 0, 0, 1}, .port = 7000},
        .window = cache,
        .cache = {0, clean, invalidate},
    };
    selvedge_set_hooks(print, fail);
    board_random(setup.seed, sizeof setup.seed);
    setup.key = board_key();
    SelvedgeCard *card;
    setup.window_len = 4096;
    CHECK(selvedge_open_window(&setup, storage, sizeof storage, &card) == SELVEDGE_INVALID);
    setup.cache.context = board_window(&setup.window_len);
    size_t needed = selvedge_window_storage_bytes(setup.limits);
    CHECK(needed <= sizeof storage && selvedge_open_window(&setup, storage, needed, &card) == 0);
    report_stack("`selvedge_open_window`");
    setup.window = cache + 1;
    CHECK(selvedge_open_window(&setup, storage, needed, &card) == SELVEDGE_INVALID);
    /* The host meets a card that has both links. */
    setup.window = cache;
    setup.network = (SelvedgeNetwork){.send = send_nowhere, .receive = receive_nothing};
    CHECK(selvedge_open(&setup, storage, sizeof storage, &card) == 0);
    report_stack("`selvedge_open`");
    selvedge_progress(card, board_now());
    print("ready");

    SelvedgeCompletion done = call(card, (SelvedgeWork){SELVEDGE_RECEIVE, 0, message, sizeof message, .tag = 7});
    report_stack("A host's call and a long message through a window");
    SelvedgeSocket service = setup.address;
    service.port = 7001;
    CHECK(selvedge_start_offload(card, &service, 0) == 0);
    report_stack("`selvedge_start_offload`");
    CHECK(selvedge_cancel_triggers(card, 0) == SELVEDGE_INVALID);
    call(card, (SelvedgeWork){SELVEDGE_SEND, done.peer, message, done.len, .tag = 8});
    /* The host's last word. */
    call(card, (SelvedgeWork){SELVEDGE_RECEIVE, .tag = 9});
    report_stack("Loading and running a schedule");
    return 0;
}
