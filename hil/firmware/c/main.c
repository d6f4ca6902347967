/* Firmware in C: two cards on one board, joined by a wire that loses every seventh datagram. */

#include <selvedge.h>

#define CHECK(condition) ((condition) ? (void)0 : fail("not so: " #condition))

static void print(const char *line) {
    for (volatile char *uart = (char *)0x10000000;; line++) {
        *uart = *line ? *line : '\n';
        if (!*line) return;
    }
}

/* Stops the emulator, through the board's test device. */
void finish(int status) {
    *(volatile uint32_t *)0x100000 = status ? 0x3333 | (uint32_t)status << 16 : 0x5555;
    for (;;) {}
}

static void fail(const char *why) {
    print(why);
    finish(1);
}

static int logged;

static void log_line(const char *line) {
    logged++;
    print(line);
}

/* The wire: a queue of datagrams for each side, whose port is its index plus one. */
static struct side {
    SelvedgeCard *card;
    struct { uint8_t bytes[1400]; size_t len; } queue[8];
    unsigned head, tail;
    uint8_t storage[48 * 1024];
} sides[2];
static unsigned sent;

static SelvedgeSocket socket_of(int index) {
    return (SelvedgeSocket){.ip = {[10] = 0xff, 0xff, 10, 0, 0, index + 1}, .port = index + 1};
}

static bool wire_send(void *context, const SelvedgeSocket *to, const uint8_t *bytes, size_t len) {
    struct side *side = &sides[to->port - 1];
    CHECK(side != context);
    if (side->tail - side->head == 8) return false;
    if (++sent % 7 == 0) return true;
    __builtin_memcpy(side->queue[side->tail % 8].bytes, bytes, len);
    side->queue[side->tail++ % 8].len = len;
    return true;
}

static size_t wire_receive(void *context, SelvedgeSocket *from, uint8_t *bytes, size_t room) {
    struct side *side = context;
    if (side->head == side->tail) return 0;
    size_t len = side->queue[side->head % 8].len;
    CHECK(len <= room);
    __builtin_memcpy(bytes, side->queue[side->head++ % 8].bytes, len);
    *from = socket_of(side == &sides[0]);
    return len;
}

static SelvedgeCard *open_card(int index) {
    struct side *side = &sides[index];
    SelvedgeSetup setup = {
        .limits = {.peers = 2, .operations = 8, .objects = 2, .datagrams = 4},
        .seed = {index + 1}, /* Real firmware must use a hardware source: a seed used twice repeats the keys. */
        .address = socket_of(index),
        .key = "shared secret",
        .network = {.context = side, .send = wire_send, .receive = wire_receive},
    };
    size_t needed = selvedge_storage_bytes(setup.limits);
    CHECK(needed < sizeof side->storage);
    CHECK(selvedge_open(&setup, side->storage, needed - 1, &side->card) == SELVEDGE_EXCEEDS);
    CHECK(selvedge_open(&setup, side->storage + 1, needed, &side->card) == 0);
    return side->card;
}

static SelvedgeCompletion await(SelvedgeCard *card) {
    static uint64_t now;
    SelvedgeCompletion completion;
    while (!selvedge_next_completion(card, &completion)) {
        CHECK((now += 100000) < 10000000000);
        selvedge_progress(sides[0].card, now);
        selvedge_progress(sides[1].card, now);
    }
    return completion;
}

static SelvedgeCompletion call(SelvedgeCard *card, SelvedgeWork work) {
    CHECK(selvedge_post(card, &work) == 0);
    return await(card);
}

static void exchange_a_message(SelvedgeCard *a, SelvedgeCard *b, uint64_t to_b) {
    static uint8_t message[20000], received[sizeof message];
    for (size_t at = 0; at < sizeof message; at++) message[at] = at % 251;
    SelvedgeWork receive = {SELVEDGE_RECEIVE, .bytes = received, .len = sizeof received, .ignore = 0xff};
    CHECK(selvedge_post(b, &receive) == 0);
    SelvedgeWork send = {SELVEDGE_SEND, to_b, message, sizeof message, .context = 5, .tag = 7};
    SelvedgeCompletion done = call(a, send);
    CHECK(done.status == 0 && done.context == 5);
    done = await(b);
    CHECK(done.status == 0 && done.tag == 7 && done.len == sizeof message);
    CHECK(__builtin_memcmp(message, received, sizeof message) == 0);

    /* The source can be answered without being added. */
    char reply[6];
    CHECK(call(b, (SelvedgeWork){SELVEDGE_SEND, done.peer, "hello", 6, .tag = 8}).status == 0);
    CHECK(call(a, (SelvedgeWork){SELVEDGE_RECEIVE, to_b, reply, 6, .tag = 8}).status == 0);
    print(reply);
}

static void use_a_region(SelvedgeCard *a, SelvedgeCard *b, uint64_t to_b) {
    static uint64_t word;
    uint64_t counter = 0, gate = 0, region = 0, key = 0, changes = 0, errors = 0;
    CHECK(selvedge_open_counter(b, &counter) == 0 && selvedge_open_counter(a, &gate) == 0);
    uint8_t rights = SELVEDGE_MAY_READ | SELVEDGE_MAY_WRITE;
    CHECK(selvedge_register(b, &word, 8, 0x80, counter, &region, &key) == SELVEDGE_INVALID);
    CHECK(selvedge_register(b, &word, 8, rights, counter, &region, &key) == 0);

    uint64_t words[2] = {10, 30};
    SelvedgeWork work = {SELVEDGE_WRITE, to_b, words, 8, .key = key, .after = gate, .threshold = 1};
    CHECK(selvedge_post(a, &work) == 0 && selvedge_cancel(a, 0));
    CHECK(await(a).status == SELVEDGE_CANCELLED && word == 0);
    CHECK(selvedge_post(a, &work) == 0 && selvedge_add_to_counter(a, gate, 1) == 0);
    CHECK(await(a).status == 0 && word == 10);
    work.action = SELVEDGE_ADD;
    CHECK(call(a, work).status == 0);
    work.action = SELVEDGE_FETCH_ADD;
    CHECK(call(a, work).data == 20);
    work.action = SELVEDGE_COMPARE_SWAP, work.len = 16;
    CHECK(call(a, work).data == 30 && word == 10);
    work.action = SELVEDGE_READ, work.bytes = &words[1], work.len = 8;
    CHECK(call(a, work).status == 0 && words[1] == 10);
    CHECK(selvedge_read_counter(b, counter, &changes, &errors) == 0 && changes == 4);

    CHECK(selvedge_close_counter(b, counter) == SELVEDGE_BUSY);
    CHECK(selvedge_remove_region(b, region) == 0 && selvedge_close_counter(b, counter) == 0);
    print(selvedge_describe(call(a, work).status));
}

static void panicked(const char *why) {
    print(why);
    finish(0);
}

int main(void) {
    selvedge_set_hooks(log_line, fail);
    SelvedgeCard *a = open_card(0), *b = open_card(1);
    CHECK(logged == 2);

    char address[SELVEDGE_ADDRESS_CHARS];
    uint64_t to_b = 0;
    CHECK(selvedge_address(b, address, sizeof address - 1) == SELVEDGE_EXCEEDS);
    CHECK(selvedge_address(b, address, sizeof address) == 0);
    CHECK(selvedge_add_peer(a, "nowhere", &to_b) == SELVEDGE_INVALID);
    CHECK(selvedge_add_peer(a, address, &to_b) == 0 && selvedge_remove_peer(a, to_b) == 0);
    CHECK(selvedge_add_peer(a, "10.0.0.2:2", &to_b) == 0);
    exchange_a_message(a, b, to_b);
    use_a_region(a, b, to_b);

    CHECK(selvedge_remove_peer(a, to_b) == 0);
    SelvedgeWork wait = {SELVEDGE_RECEIVE, .deadline = 5000000000};
    SelvedgeCompletion nothing = call(b, wait);
    CHECK(nothing.status == SELVEDGE_TIMED_OUT && nothing.peer == 0 && selvedge_next_loss(b) != 0);

    /* A misaligned window is a bug in the caller, and shows that the panic hook is called. */
    selvedge_set_hooks(log_line, panicked);
    SelvedgeSetup setup = {.limits = {1, 1, 1, 1}, .window = (void *)1, .window_len = 8192};
    selvedge_open(&setup, sides[0].storage, sizeof sides[0].storage, &a);
    return 2;
}
