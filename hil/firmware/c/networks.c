/* What a board can say and do for its network, between fresh cards at ports 1 and 2. */

#include "wire.h"

static char secret[] = "a secret of the job";
static SelvedgeCard *a, *b;
static bool was_seen;

static void look(uint8_t *bytes, size_t len) {
    was_seen |= contains(bytes, len, secret);
}

static void open_pair(SelvedgeSetup first, SelvedgeSetup second) {
    ports[3].card = 0;
    a = open_card(first), b = open_card(second), was_seen = false;
}

static void pass_the_secret(void) {
    char got[sizeof secret];
    post(a, WORK(SELVEDGE_SEND, peer_at(a, 2), secret, sizeof secret));
    CHECK(call(b, WORK(SELVEDGE_RECEIVE, 0, got, sizeof got)).status == 0 && SAME(got, secret));
    CHECK(await(a).status == 0);
}

static unsigned checksums;

static uint32_t checksum(void *context, const uint8_t *bytes, size_t len) {
    uint32_t sum = ~0u;
    for (size_t bit = 0; bit < 8 * len; bit++)
        sum = sum >> 1 ^ ((sum ^ bytes[bit / 8] >> bit % 8) & 1 ? 0xedb88320 : 0);
    checksums++;
    return ~sum;
}

static void traffic_shows_only_if_both_sides_trust_the_network(void) {
    for (int trusting = 0; trusting <= 2; trusting++) {
        SelvedgeSetup first = setup_for(1), second = setup_for(2);
        first.network.options.is_trusted = trusting > 0 ? always : 0;
        second.network.options.is_trusted = trusting > 1 ? always : never;
        /* The other side checks it with the library's. */
        first.network.options.checksum = checksum, checksums = 0;
        open_pair(first, second);
        pass_the_secret();
        CHECK(was_seen == (trusting == 2) && checksums > 0);
    }
}

/* A stand-in that hides nothing. Its tag only shows that both sides were given the same record. */
static void make_tag(const SelvedgeRecord *record, uint8_t *tag) {
    __builtin_memcpy(tag, record->key, 16);
    __builtin_memcpy(tag, record->nonce, 12);
    uint32_t sums[2] = {checksum(0, record->head, record->head_len), checksum(0, record->body, record->body_len)};
    __builtin_memcpy(tag, sums, 8);
}

static void seal(void *context, SelvedgeRecord *record) {
    make_tag(record, record->tag);
}

static bool open(void *context, const SelvedgeRecord *record) {
    uint8_t tag[16];
    make_tag(record, tag);
    return __builtin_memcmp(tag, record->tag, 16) == 0;
}

static void spoil_the_first(uint8_t *bytes, size_t len) {
    look(bytes, len);
    if (was_seen) bytes[len - 24] ^= 1, tap = look;
}

static void a_boards_cipher_seals_and_its_verdict_counts(void) {
    selvedge_set_cipher(&(SelvedgeCipher){0, seal, open});
    open_pair(setup_for(1), setup_for(2));
    tap = spoil_the_first;
    pass_the_secret();
    CHECK(was_seen && ports[2].discards[SELVEDGE_DISCARD_FORGED] == 1);
    selvedge_set_cipher(0);
    was_seen = false;
    pass_the_secret();
    CHECK(!was_seen);
}

static void a_caller_that_is_not_admitted_gets_no_answer(void) {
    SelvedgeSetup first = setup_for(1), second = setup_for(2);
    first.connect_timeout = 100000000, second.network.options.admits = never;
    open_pair(first, second);
    CHECK(call(a, WORK(SELVEDGE_SEND, peer_at(a, 2))).status == SELVEDGE_UNREACHABLE);
    CHECK(error_says("nothing listened"));
}

static void denied_rights_hold_and_a_closed_card_is_lost(void) {
    SelvedgeSetup second = setup_for(2);
    second.denied_to_atomics = SELVEDGE_MAY_WRITE;
    open_pair(setup_for(1), second);
    uint64_t word = 0, one = 1, region, key, to_b = peer_at(a, 2);
    CHECK(selvedge_register(b, &word, 8, SELVEDGE_MAY_WRITE, 0, &region, &key) == 0);
    CHECK(call(a, WORK(SELVEDGE_WRITE, to_b, &one, 8, .key = key)).status == 0);
    CHECK(call(a, WORK(SELVEDGE_ADD, to_b, &one, 8, .key = key)).status == SELVEDGE_ACCESS_DENIED && word == 1);
    post(b, WORK(SELVEDGE_RECEIVE));
    CHECK(!selvedge_is_gone(b) && selvedge_close(b) == 0 && await(b).status == SELVEDGE_CANCELLED);
    step(5000);
    CHECK(selvedge_is_gone(b) && selvedge_next_loss(a) == to_b && error_says("hung up"));
}

static void the_offload_service_answers_on_a_socket_of_its_own(void) {
    SelvedgeSetup second = setup_for(2), service = setup_for(4);
    second.limits.offload_bytes = 1024;
    open_pair(setup_for(1), second);
    CHECK(selvedge_start_offload(a, &service.address, 0) == SELVEDGE_INVALID && error_says("offload_bytes"));
    CHECK(selvedge_start_offload(b, &second.address, 0) == SELVEDGE_BUSY);
    CHECK(selvedge_start_offload(b, &service.address, &service.network) == 0);
    /* No schedule receives this, so the service gives it up. */
    CHECK(call(a, WORK(SELVEDGE_SEND, peer_at(a, 4), .flags = SELVEDGE_MATCHED)).status == SELVEDGE_CANCELLED);
    pass_the_secret();
}

void test_networks(void) {
    tap = look;
    traffic_shows_only_if_both_sides_trust_the_network();
    a_boards_cipher_seals_and_its_verdict_counts();
    a_caller_that_is_not_admitted_gets_no_answer();
    denied_rights_hold_and_a_closed_card_is_lost();
    the_offload_service_answers_on_a_socket_of_its_own();
}
