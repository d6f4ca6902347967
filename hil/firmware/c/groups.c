/* Collectives among three cards, at ports 1 to 3. */

#include "wire.h"

enum { SIZE = 3, LONG = 3000 };
static SelvedgeCard *cards[SIZE];
static uint64_t groups[SIZE];
static int32_t in[SIZE][LONG], out[SIZE][LONG];

#define EACH(rank) for (int rank = 0; rank < SIZE; rank++)
/* Has each member `r` make a call, and awaits them all. */
#define ALL(collective, ...) do { \
    EACH(r) CHECK(selvedge_##collective(cards[r], groups[r], ##__VA_ARGS__, 100 + r) == 0); \
    EACH(r) { \
        SelvedgeCompletion done = await(cards[r]); \
        CHECK(done.status == 0 && done.kind == SELVEDGE_KIND_COLLECTIVE && done.context == 100 + r); \
    } \
} while (0)

static int32_t open_group(int rank, uint32_t id, uint64_t *group) {
    uint64_t members[SIZE] = {0};
    EACH(other) if (other != rank) members[other] = peer_at(cards[rank], other + 1);
    return selvedge_open_group(cards[rank], id, rank, members, SIZE, group);
}

static void every_collective_gives_its_result(void) {
    EACH(r) for (int at = 0; at < LONG; at++) in[r][at] = 10000 * r + at;
    ALL(barrier);
    ALL(allreduce, in[r], out[r], LONG, SELVEDGE_I32, SELVEDGE_OP_SUM);
    EACH(r) for (int at = 0; at < LONG; at++) CHECK(out[r][at] == 30000 + 3 * at);
    ALL(reduce, in[r], r == 1 ? out[r] : 0, 2, SELVEDGE_I32, SELVEDGE_OP_MAX, 1);
    CHECK(out[1][1] == 20001 && out[0][1] == 30003);
    ALL(broadcast, out[r], 2, SELVEDGE_I32, 1);
    EACH(r) CHECK(out[r][1] == 20001 && out[r][2] == 30006);
    ALL(allgather, in[r], out[r], 2, SELVEDGE_I32);
    EACH(r) EACH(from) CHECK(out[r][2 * from + 1] == 10000 * from + 1);
    ALL(reduce_scatter, in[r], out[r], 2, SELVEDGE_I32, SELVEDGE_OP_SUM);
    EACH(r) CHECK(out[r][1] == 30000 + 3 * (2 * r + 1));
    ALL(all_to_all, 0, in[r], 2, SELVEDGE_I32);
    EACH(r) EACH(from) CHECK(in[r][2 * from] == 10000 * from + 2 * r);

    /* One and one and one are three, in both short formats. */
    static uint16_t halves[SIZE][2] = {{0x3c00, 0x3f80}, {0x3c00, 0x3f80}, {0x3c00, 0x3f80}};
    ALL(allreduce, 0, &halves[r][0], 1, SELVEDGE_F16, SELVEDGE_OP_SUM);
    ALL(allreduce, 0, &halves[r][1], 1, SELVEDGE_BF16, SELVEDGE_OP_SUM);
    EACH(r) CHECK(halves[r][0] == 0x4200 && halves[r][1] == 0x4040);
}

static void mistakes_are_refused_and_a_cancelled_group_names_its_member(void) {
    SelvedgeCard *card = cards[0];
    uint64_t group = groups[0], other;
    CHECK(open_group(0, 8, &other) == SELVEDGE_EXCEEDS && error_says("groups"));
    CHECK(selvedge_broadcast(card, group, out, 1, SELVEDGE_U8, SIZE, 0) == SELVEDGE_INVALID);
    CHECK(selvedge_broadcast(card, group, 0, 1, SELVEDGE_U8, 0, 0) == SELVEDGE_INVALID);
    CHECK(selvedge_allreduce(card, group, in, out, 1, SELVEDGE_U8, SELVEDGE_OP_READ, 0) == SELVEDGE_INVALID);
    CHECK(selvedge_allgather(card, group, in, out, SIZE_MAX / 2, SELVEDGE_U8, 0) == SELVEDGE_EXCEEDS);
    EACH(r) CHECK(selvedge_barrier(cards[r], groups[r], 0) == 0);
    /* A group's own operations are out of the program's reach. */
    for (uint64_t context = 0; context < 16; context++) CHECK(!selvedge_cancel(card, context));
    CHECK(selvedge_barrier(card, group, 0) == SELVEDGE_BUSY && selvedge_cancel_group(cards[2], groups[2]) == 0);
    EACH(r) {
        SelvedgeCompletion done = await(cards[r]);
        CHECK(done.status == SELVEDGE_CANCELLED && done.data == 2);
    }
    EACH(r) CHECK(selvedge_close_group(cards[r], groups[r]) == 0);
    step(2000);
    EACH(r) CHECK(open_group(r, 8, &groups[r]) == 0);
    CHECK(selvedge_barrier(card, group, 0) == SELVEDGE_STALE);
    ALL(barrier);
}

void test_groups(void) {
    EACH(r) {
        SelvedgeSetup setup = setup_for(r + 1);
        setup.limits.groups = 1, setup.limits.members = SIZE;
        setup.limits.peers = setup.limits.connections = 6;
        cards[r] = open_card(setup);
    }
    paint_stack();
    EACH(r) CHECK(open_group(r, 7, &groups[r]) == 0);
    every_collective_gives_its_result();
    mistakes_are_refused_and_a_cancelled_group_names_its_member();
    report_stack("Handshakes and collectives on a network");
}
