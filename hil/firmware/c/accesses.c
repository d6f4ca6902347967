/* Accesses by card `a`, at port 1, to regions of card `b`, at port 2. */

#include "wire.h"

static SelvedgeCard *a, *b;
static uint64_t to_b;
enum { BOTH = SELVEDGE_MAY_READ | SELVEDGE_MAY_WRITE };

static void ranges_reach_a_list_by_its_own_key_and_by_address(void) {
    static char low[] = "....", high[] = "....", got[4];
    SelvedgeBuffer buffers[] = {{low, 4}, {high, 4}};
    SelvedgeRegion how = {buffers, 2, BOTH | SELVEDGE_OWN_KEY | SELVEDGE_BY_ADDRESS, .key = 77, .context = 8};
    uint64_t region, found, key, context, base = (uintptr_t)low;
    CHECK(selvedge_register_with(b, &how, &region, &key) == 0 && key == 77);
    CHECK(selvedge_register_with(b, &how, &found, &key) == SELVEDGE_BUSY);
    CHECK(selvedge_find_region(b, 77, &found, &context) == 0 && found == region && context == 8);

    SelvedgeRange ranges[] = {{77, base + 7, 1}, {77, base + 3, 2}};
    SelvedgeWork work = {SELVEDGE_WRITE, to_b, "abc", 3, .ranges = ranges, .range_count = 2, .data = 5};
    CHECK(call(a, work).status == 0 && SAME(low, "...b") && SAME(high, "c..a"));
    SelvedgeCompletion done = await(b);
    CHECK(done.kind == SELVEDGE_KIND_REMOTE_WRITE && done.context == 8 && done.data == 5 && done.len == 3);
    work.action = SELVEDGE_READ, work.bytes = got, work.data = 0;
    CHECK(call(a, work).kind == SELVEDGE_KIND_READ && SAME(got, "abc"));
    CHECK(call(a, WORK(SELVEDGE_READ, to_b, got, 1, .key = 77)).status == SELVEDGE_ACCESS_DENIED);
    CHECK(selvedge_remove_region(b, region) == 0);
    CHECK(selvedge_find_region(b, 77, &found, &context) == SELVEDGE_UNKNOWN_KEY);
}

static union { int32_t words[4]; uint8_t bytes[16]; float floats[4]; double doubles[2]; } target;

/* Each operation meets three old values, with the operand 6 and with 12 to compare. */
static void every_operation_leaves_what_it_should(uint64_t key) {
    static const int32_t old[3] = {0, 12, 13}, inputs[6] = {6, 6, 6, 12, 12, 12}, left[][3] = {
        [SELVEDGE_OP_MIN] = {0, 6, 6},
        [SELVEDGE_OP_MAX] = {6, 12, 13},
        [SELVEDGE_OP_SUM] = {6, 18, 19},
        [SELVEDGE_OP_PRODUCT] = {0, 72, 78},
        [SELVEDGE_OP_LOGICAL_OR] = {1, 1, 1},
        [SELVEDGE_OP_LOGICAL_AND] = {0, 1, 1},
        [SELVEDGE_OP_BIT_OR] = {6, 14, 15},
        [SELVEDGE_OP_BIT_AND] = {0, 4, 4},
        [SELVEDGE_OP_LOGICAL_XOR] = {1, 0, 0},
        [SELVEDGE_OP_BIT_XOR] = {6, 10, 11},
        [SELVEDGE_OP_READ] = {0, 12, 13},
        [SELVEDGE_OP_WRITE] = {6, 6, 6},
        [SELVEDGE_OP_SWAP_IF_EQUAL] = {0, 6, 13},
        [SELVEDGE_OP_SWAP_IF_NOT_EQUAL] = {6, 12, 6},
        [SELVEDGE_OP_SWAP_IF_AT_MOST] = {0, 6, 6},
        [SELVEDGE_OP_SWAP_IF_LESS] = {0, 12, 6},
        [SELVEDGE_OP_SWAP_IF_AT_LEAST] = {6, 6, 13},
        [SELVEDGE_OP_SWAP_IF_GREATER] = {6, 12, 13},
        [SELVEDGE_OP_MASKED_SWAP] = {4, 4, 5},
    };
    for (uint8_t op = 0; op <= SELVEDGE_OP_MASKED_SWAP; op++) {
        int32_t fetched[3] = {-1, -1, -1};
        size_t len = op >= SELVEDGE_OP_SWAP_IF_EQUAL ? 24 : 12;
        __builtin_memcpy(target.words, old, 12);
        SelvedgeWork work = {SELVEDGE_FETCH, to_b, (void *)inputs, len, .key = key, .op = op, .type = SELVEDGE_I32};
        work.result = fetched;
        CHECK(call(a, work).status == 0);
        CHECK(__builtin_memcmp(fetched, old, 12) == 0 && __builtin_memcmp(target.words, left[op], 12) == 0);
    }
}

static void every_type_has_its_width_and_its_sign(uint64_t key) {
    static const uint8_t ones[8] = {255, 255, 255, 255, 255, 255, 255, 255};
    SelvedgeWork work = {SELVEDGE_ATOMIC, to_b, (void *)ones, .key = key, .op = SELVEDGE_OP_MAX};
    for (work.type = SELVEDGE_I8; work.type <= SELVEDGE_U64; work.type++) {
        __builtin_memset(&target, 1, sizeof target);
        work.len = 1 << work.type / 2;
        CHECK(call(a, work).status == 0 && target.bytes[work.len] == 1);
        CHECK(target.bytes[0] == (work.type % 2 ? 255 : 1));
    }
    static float floats[] = {3, 4}, float_results[2][2] = {{3, 8}, {-5, 10}};
    static double doubles[] = {3, 4}, double_results[2][2] = {{3, 8}, {-5, 10}};
    work.op = SELVEDGE_OP_PRODUCT;
    for (int is_complex = 0; is_complex < 2; is_complex++) {
        target.floats[0] = 1, target.floats[1] = 2;
        work.type = is_complex ? SELVEDGE_COMPLEX_F32 : SELVEDGE_F32, work.bytes = floats, work.len = 8;
        CHECK(call(a, work).status == 0 && __builtin_memcmp(&target, float_results[is_complex], 8) == 0);
        target.doubles[0] = 1, target.doubles[1] = 2;
        work.type = is_complex ? SELVEDGE_COMPLEX_F64 : SELVEDGE_F64, work.bytes = doubles, work.len = 16;
        CHECK(call(a, work).status == 0 && __builtin_memcmp(&target, double_results[is_complex], 16) == 0);
    }
    work.op = SELVEDGE_OP_BIT_OR;
    CHECK(selvedge_post(a, &work) == SELVEDGE_INVALID && error_says("not supported on this type"));
    work.type = SELVEDGE_F16;
    CHECK(selvedge_post(a, &work) == SELVEDGE_INVALID && error_says("`type`"));
}

void test_accesses(SelvedgeCard *initiator, SelvedgeCard *owner) {
    a = initiator, b = owner, to_b = peer_at(a, 2);
    ranges_reach_a_list_by_its_own_key_and_by_address();
    uint64_t region, key;
    CHECK(selvedge_register(b, &target, sizeof target, BOTH, 0, &region, &key) == 0);
    every_operation_leaves_what_it_should(key);
    every_type_has_its_width_and_its_sign(key);
}
