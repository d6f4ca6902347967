#include "wire.h"

struct port ports[PORTS];
uint64_t now;
void (*tap)(uint8_t *bytes, size_t len);

SelvedgeSocket socket_of(unsigned port) {
    return (SelvedgeSocket){.ip = {[10] = 0xff, 0xff, 10, 0, 0, port}, .port = port};
}

bool wire_send(void *from, const SelvedgeSocket *to, const uint8_t *bytes, size_t len) {
    static unsigned sent;
    CHECK(to->port < PORTS && to->ip[15] == to->port);
    struct port *port = &ports[to->port];
    if (port->tail - port->head == 16) return false;
    if (++sent % 13 == 0) return true;
    unsigned at = port->tail++ % 16;
    __builtin_memcpy(port->queue[at].bytes, bytes, len);
    port->queue[at].len = len, port->queue[at].from = (struct port *)from - ports;
    if (tap) tap(port->queue[at].bytes, len);
    return true;
}

size_t wire_receive(void *context, SelvedgeSocket *from, uint8_t *bytes, size_t room) {
    struct port *port = context;
    if (port->head == port->tail) return 0;
    unsigned at = port->head++ % 16;
    CHECK(port->queue[at].len <= room);
    __builtin_memcpy(bytes, port->queue[at].bytes, port->queue[at].len);
    *from = socket_of(port->queue[at].from);
    return port->queue[at].len;
}

bool always(void *context, const SelvedgeSocket *peer) { return true; }
bool never(void *context, const SelvedgeSocket *peer) { return false; }

static void discarded(void *port, const SelvedgeSocket *from, uint8_t why) {
    CHECK(why < 8);
    ((struct port *)port)->discards[why]++;
}

SelvedgeSetup setup_for(unsigned port) {
    static uint8_t starts;
    return (SelvedgeSetup){
        .limits = {.peers = 4, .operations = 16, .objects = 4, .datagrams = 8},
        .seed = {++starts}, /* Real firmware must use a hardware source: a seed used twice repeats the keys. */
        .address = socket_of(port),
        .key = board_key(),
        .network = {&ports[port], wire_send, wire_receive, {.discarded = discarded}},
    };
}

SelvedgeCard *open_card(SelvedgeSetup setup) {
    static uint8_t storage[PORTS][256 * 1024];
    struct port *port = &ports[setup.address.port];
    size_t needed = selvedge_storage_bytes(setup.limits);
    uint8_t *start = storage[setup.address.port] + 1;
    CHECK(needed + 2 < sizeof storage[0]);
    /* The library may count on no byte being zero. */
    __builtin_memset(start, 0xa5, needed);
    __builtin_memset(port, 0, sizeof *port);
    CHECK(selvedge_open_network(&setup, start, needed, &port->card) == 0);
    return port->card;
}

uint64_t peer_at(SelvedgeCard *card, unsigned port) {
    char address[] = "10.0.0.n:n";
    address[7] = address[9] = '0' + port;
    uint64_t peer;
    CHECK(selvedge_add_peer(card, address, &peer) == 0);
    return peer;
}

void step(int count) {
    for (; count > 0; count--, now += 200000)
        for (int port = 0; port < PORTS; port++)
            if (ports[port].card) selvedge_progress(ports[port].card, now);
}

SelvedgeCompletion await(SelvedgeCard *card) {
    SelvedgeCompletion completion;
    for (uint64_t start = now; !selvedge_next_completion(card, &completion); step(1))
        CHECK(now - start < 10000000000);
    return completion;
}

void post(SelvedgeCard *card, SelvedgeWork work) {
    CHECK(selvedge_post(card, &work) == 0);
}

SelvedgeCompletion call(SelvedgeCard *card, SelvedgeWork work) {
    post(card, work);
    return await(card);
}

bool has_completion(SelvedgeCard *card) {
    SelvedgeCompletion completion;
    step(500);
    return selvedge_next_completion(card, &completion);
}

bool contains(const void *bytes, size_t len, const char *text) {
    size_t wanted = __builtin_strlen(text);
    for (size_t at = 0; at + wanted <= len; at++)
        if (__builtin_memcmp((const char *)bytes + at, text, wanted) == 0) return true;
    return false;
}

bool error_says(const char *words) {
    return contains(selvedge_error(), __builtin_strlen(selvedge_error()), words);
}
