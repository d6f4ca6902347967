/* Messages from card `a`, at port 1, to card `b`, at port 2. */

#include "wire.h"

static SelvedgeCard *a, *b;
static uint64_t to_b;
static char got[32];

static void lists_carry_data_and_a_short_receive_tells_what_was_cut_off(void) {
    SelvedgeBuffer from[9] = {{"sel", 3}, {"vedge", 5}}, to[] = {{got + 8, 2}, {got, 4}};
    post(b, WORK(SELVEDGE_RECEIVE, .tag = 1, .buffers = to, .buffer_count = 2));
    SelvedgeWork send = {SELVEDGE_SEND, to_b, .tag = 1, .data = 42, .buffers = from, .buffer_count = 2};
    CHECK(call(a, send).kind == SELVEDGE_KIND_SEND);
    SelvedgeCompletion done = await(b);
    CHECK(done.status == SELVEDGE_TRUNCATED && done.len == 6 && done.cut_off == 2);
    CHECK(done.kind == SELVEDGE_KIND_RECEIVE && done.effect == SELVEDGE_EFFECT_TAKEN);
    CHECK(done.flags == SELVEDGE_WITH_DATA && done.data == 42 && SAME(got + 8, "se") && SAME(got, "lved"));
    send.buffer_count = 9;
    CHECK(selvedge_post(a, &send) == SELVEDGE_EXCEEDS && error_says("buffers per operation"));
    CHECK(selvedge_post(a, &WORK(99)) == SELVEDGE_INVALID && error_says("no such action"));
    CHECK(selvedge_post(a, &WORK(SELVEDGE_SEND, to_b, .flags = 0x8000)) == SELVEDGE_INVALID);
    CHECK(selvedge_post(a, &WORK(SELVEDGE_SEND, to_b, .flags = SELVEDGE_MULTI)) == SELVEDGE_INVALID);
}

static void forgotten_fields_and_handles_of_another_kind_are_refused(void) {
    SelvedgeBuffer list[] = {{got, 1}};
    CHECK(selvedge_post(a, &WORK(SELVEDGE_SEND, to_b, 0, 5)) == SELVEDGE_INVALID && error_says("`bytes`"));
    CHECK(selvedge_post(a, &WORK(SELVEDGE_SEND, to_b, .threshold = 1)) == SELVEDGE_INVALID);
    CHECK(selvedge_post(a, &WORK(SELVEDGE_SEND, to_b, .buffers = list)) == SELVEDGE_INVALID);
    CHECK(selvedge_post(a, &WORK(SELVEDGE_ADD, to_b, got, 8, .type = SELVEDGE_U32)) == SELVEDGE_INVALID);
    uint64_t counter;
    CHECK(selvedge_open_counter(a, &counter) == 0);
    CHECK(selvedge_close_counter(a, to_b) == SELVEDGE_STALE && selvedge_remove_peer(a, counter) == SELVEDGE_STALE);
    CHECK(selvedge_close_counter(a, counter) == 0);

    static uint8_t storage[256 * 1024];
    SelvedgeCard *card;
    SelvedgeSetup setup = setup_for(0);
    for (int nth = 0; nth < 2; nth++) {
        setup.key = nth ? "svk1:01" : "";
        CHECK(selvedge_open_network(&setup, storage, sizeof storage, &card) == SELVEDGE_INVALID && error_says("key"));
    }
    setup.key = 0, setup.seed[0] = 0;
    CHECK(selvedge_open_network(&setup, storage, sizeof storage, &card) == SELVEDGE_INVALID && error_says("seed"));
}

static void a_silent_inject_is_probed_claimed_and_received(void) {
    char text[] = "first";
    uint16_t flags = SELVEDGE_UNTAGGED | SELVEDGE_INJECT | SELVEDGE_SILENT;
    post(a, WORK(SELVEDGE_SEND, to_b, text, 5, .flags = flags | SELVEDGE_DELIVERED));
    text[0] = 'w';
    CHECK(!has_completion(a));
    SelvedgeCompletion found;
    uint64_t claim;
    CHECK(selvedge_probe(b, SELVEDGE_ANY, 0, UINT64_MAX, &found, 0) == 0);
    CHECK(selvedge_probe_untagged(b, SELVEDGE_ANY, &found, 0) == 1 && found.len == 5);
    CHECK(selvedge_probe_untagged(b, found.peer, &found, &claim) == 1);
    CHECK(selvedge_probe_untagged(b, SELVEDGE_ANY, &found, 0) == 0);
    found = call(b, WORK(SELVEDGE_RECEIVE_CLAIMED, 0, got, 32, .claim = claim, .flags = SELVEDGE_UNTAGGED));
    CHECK(found.status == 0 && found.flags == SELVEDGE_UNTAGGED && SAME(got, "first"));
    CHECK(selvedge_discard(b, claim) == SELVEDGE_STALE);
}

static int waiting_lines;

static void count_line(const char *line) {
    waiting_lines += contains(line, __builtin_strlen(line), "waits for the peer to receive it");
}

static void a_matched_send_holds_a_fence_until_it_is_discarded(void) {
    post(a, WORK(SELVEDGE_SEND, to_b, "x", 1, 1, .tag = 0x21, .flags = SELVEDGE_MATCHED));
    post(a, WORK(SELVEDGE_SEND, to_b, "y", 1, 2, .tag = 3, .flags = SELVEDGE_FENCE | SELVEDGE_ARRIVED));
    CHECK(!has_completion(a) && !selvedge_is_flushed(a));
    SelvedgeStatistics figures;
    SelvedgeUsage usage;
    CHECK(selvedge_statistics(a, to_b, &figures) == 0);
    CHECK(figures.connections == 1 && figures.queued == 1 && figures.under_way == 1);
    selvedge_usage(b, &usage);
    CHECK(usage.unexpected == 1 && usage.connections == 1 && usage.receives == 0);
    selvedge_print_pending(a, count_line);
    CHECK(waiting_lines == 1);

    SelvedgeCompletion found;
    uint64_t claim;
    CHECK(selvedge_probe(b, SELVEDGE_ANY, 0x20, 0xf, &found, &claim) == 1 && found.tag == 0x21);
    CHECK(selvedge_discard(b, claim) == 0 && await(a).context == 1 && await(a).context == 2);
    CHECK(call(b, WORK(SELVEDGE_RECEIVE, 0, got, 1, .tag = 3)).status == 0 && got[0] == 'y');
}

static void a_multi_receive_takes_messages_until_it_is_released(void) {
    post(b, WORK(SELVEDGE_RECEIVE, 0, got, 20, .tag = 4, .flags = SELVEDGE_MULTI, .minimum = 8));
    for (int nth = 0; nth < 2; nth++) {
        CHECK(call(a, WORK(SELVEDGE_SEND, to_b, nth ? "87654321" : "12345678", 8, .tag = 4)).status == 0);
        SelvedgeCompletion done = await(b);
        CHECK(done.kind == SELVEDGE_KIND_RECEIVE && done.offset == 8 * nth && done.len == 8);
    }
    CHECK(await(b).kind == SELVEDGE_KIND_RELEASE && SAME(got, "1234567887654321"));
}

static bool reads(uint64_t counter, uint64_t successes, uint64_t errors) {
    uint64_t counts[2];
    CHECK(selvedge_read_counter(a, counter, &counts[0], &counts[1]) == 0);
    return counts[0] == successes && counts[1] == errors;
}

static void counters_are_bound_changed_and_chained(void) {
    uint64_t sends, first, second;
    CHECK(selvedge_open_counter(a, &sends) == 0 && selvedge_open_counter(a, &first) == 0);
    CHECK(selvedge_open_counter(a, &second) == 0 && selvedge_bind_counter(a, sends, 64) == SELVEDGE_INVALID);
    CHECK(selvedge_bind_counter(a, sends, SELVEDGE_ON_SEND) == 0);
    post(a, WORK(SELVEDGE_COUNT, .counter = first, .data = 5, .after = sends, .threshold = 1));
    post(a, WORK(SELVEDGE_SET_COUNT, .target = second, .data = 9, .counter = first, .after = first,
                 .threshold = 7, .flags = SELVEDGE_AFTER_ERRORS));
    for (uint16_t flags = SELVEDGE_UNCOUNTED, nth = 0; nth < 2; nth++, flags = 0) {
        CHECK(reads(sends, 0, 0) && call(a, WORK(SELVEDGE_SEND, to_b, .flags = flags)).status == 0);
        CHECK(call(b, WORK(SELVEDGE_RECEIVE)).status == 0);
    }
    CHECK(await(a).kind == SELVEDGE_KIND_COUNT && reads(first, 5, 0) && !has_completion(a));
    CHECK(selvedge_add_to_errors(a, first, 2) == 0 && await(a).kind == SELVEDGE_KIND_SET_COUNT);
    CHECK(reads(second, 9, 0) && reads(first, 6, 2));
    CHECK(selvedge_set_counter(a, first, 1) == 0 && selvedge_set_errors(a, first, 1) == 0 && reads(first, 1, 1));

    post(a, WORK(SELVEDGE_SEND, to_b, .context = 1, .after = first, .threshold = 99));
    post(a, WORK(SELVEDGE_SEND, to_b, .context = 2, .after = second, .threshold = 99));
    CHECK(selvedge_cancel_triggers(a, second) == 0);
    SelvedgeCompletion done = await(a);
    CHECK(done.context == 2 && done.status == SELVEDGE_CANCELLED && done.effect == SELVEDGE_EFFECT_NONE);
    CHECK(!has_completion(a) && selvedge_cancel_triggers(a, 0) == 0 && await(a).context == 1);
}

static void a_peer_keeps_its_address_and_a_context(void) {
    char address[SELVEDGE_ADDRESS_CHARS];
    uint64_t context, other = peer_at(a, 5);
    CHECK(selvedge_peer_address(a, to_b, address, sizeof address) == 0 && SAME(address, "10.0.0.2:2\0"));
    CHECK(selvedge_set_peer_context(a, other, 7) == 0 && selvedge_peer_context(a, other, &context) == 0);
    CHECK(context == 7 && selvedge_forget_peer(a, other) == 0);
    CHECK(selvedge_peer_context(a, other, &context) == 0 && context == UINT64_MAX);
}

void test_messages(SelvedgeCard *sender, SelvedgeCard *receiver) {
    a = sender, b = receiver, to_b = peer_at(a, 2);
    lists_carry_data_and_a_short_receive_tells_what_was_cut_off();
    forgotten_fields_and_handles_of_another_kind_are_refused();
    a_silent_inject_is_probed_claimed_and_received();
    a_matched_send_holds_a_fence_until_it_is_discarded();
    a_multi_receive_takes_messages_until_it_is_released();
    counters_are_bound_changed_and_chained();
    a_peer_keeps_its_address_and_a_context();
}
