/* A card that hosts an endpoint for `hil/c-host`, and a plain card at port 1 that echoes to it.
 *
 * The shared memory has these signals, then the host's queue at 4 KiB, and its memory at 32 KiB. */

#include "dma.h"
#include "wire.h"

static volatile struct { uint32_t interrupts, has_departed, is_dma_broken, has_finished; } *signals;

enum { HOST = 1 };
/* The port that the host has, or zero. */
static unsigned bound;

static void interrupt(void *context, uint32_t host) {
    if (host == HOST) signals->interrupts++;
}

static int32_t next_departure(void *context) {
    if (!signals->has_departed) return -1;
    signals->has_departed = 0;
    return HOST;
}

static int32_t bind(void *context, uint32_t host, SelvedgeSocket *socket) {
    CHECK(host == HOST);
    if (socket->port == 0) *socket = socket_of(2);
    if (socket->port >= PORTS || socket->ip[15] != socket->port) return SELVEDGE_INVALID;
    if (ports[socket->port].card) return SELVEDGE_BUSY;
    CHECK(bound == 0);
    bound = socket->port;
    return SELVEDGE_DONE;
}

static void unbind(void *context, uint32_t host) {
    if (host == HOST) bound = 0;
}

static bool send(void *context, uint32_t host, const SelvedgeSocket *to, const uint8_t *bytes, size_t len) {
    CHECK(host == HOST && bound);
    return wire_send(&ports[bound], to, bytes, len);
}

static size_t receive(void *context, uint32_t *host, SelvedgeSocket *from, uint8_t *bytes, size_t room) {
    *host = HOST;
    return wire_receive(&ports[bound], from, bytes, room);
}

/* Sends each message with tag 7 back with tag 8. */
static void echo(SelvedgeCard *card) {
    static uint8_t message[100000];
    static bool has_begun;
    SelvedgeCompletion done = {.status = -1};
    if (has_begun && !selvedge_next_completion(card, &done)) return;
    has_begun = true;
    bool has_come = done.status == 0 && done.kind == SELVEDGE_KIND_RECEIVE;
    post(card, has_come ? WORK(SELVEDGE_SEND, done.peer, message, done.len, .tag = 8)
                        : WORK(SELVEDGE_RECEIVE, SELVEDGE_ANY, message, sizeof message, .tag = 7));
}

int main(void) {
    static uint8_t storage[512 * 1024];
    static uint32_t nobodys[2][SELVEDGE_QUEUE_BYTES / 4];
    size_t len;
    uint8_t *shared = board_window(&len);
    signals = (void *)shared;
    SelvedgePlace places[] = {
        {{nobodys[0], SELVEDGE_QUEUE_BYTES}, {nobodys[1], SELVEDGE_ANSWER_BYTES}},
        [HOST] = {{shared + 4096, SELVEDGE_QUEUE_BYTES}, {shared + 32768, len - 32768}},
    };
    SelvedgeHostingSetup setup = {
        .limits = {.peers = 4, .operations = 16, .objects = 4, .datagrams = 16},
        .places = places,
        .hosts = 2,
        .sockets = {0, bind, unbind, send, receive},
        .interrupts = {0, interrupt, next_departure},
        .cache = dma_cache(),
    };
    selvedge_set_hooks(print, fail);
    board_random(setup.seed, sizeof setup.seed);
    SelvedgeHosting *hosting;
    size_t needed = selvedge_hosting_storage_bytes(setup.limits, setup.hosts);
    CHECK(selvedge_open_hosting(&setup, storage, needed, &hosting) == SELVEDGE_INVALID && error_says("`dma`"));
    setup.dma = dma_between((SelvedgeBuffer){storage, needed}, places[HOST].memory, &signals->is_dma_broken);
    CHECK(selvedge_open_hosting(&setup, storage, needed - 1, &hosting) == SELVEDGE_EXCEEDS);
    CHECK(needed <= sizeof storage && selvedge_open_hosting(&setup, storage, needed, &hosting) == 0);
    CHECK(selvedge_poll_hosting(hosting, board_now()) == UINT64_MAX);
    SelvedgeCard *peer = open_card(setup_for(1));
    print("ready");

    while (!signals->has_finished) {
        selvedge_poll_hosting(hosting, board_now());
        selvedge_progress(peer, board_now());
        echo(peer);
    }
    CHECK(dma_moved[SELVEDGE_TO_HOST] > 90000 && dma_moved[SELVEDGE_FROM_HOST] > 90000);
    report_stack("Opening and running a card that hosts endpoints");
    return 0;
}
