#include "dma.h"

enum { ALIGN = 2, PIECES = 4, POLLS = 3 };

size_t dma_moved[2];
static SelvedgeBuffer card, host;
static volatile uint32_t *is_broken;
static struct channel {
    SelvedgePiece list[PIECES];
    size_t count;
    int polls_left;
} channels[2];
/* The card's bytes that were cleaned for the next list. */
static SelvedgeBuffer cleaned[PIECES];
static size_t cleaned_count;

static bool is_inside(SelvedgeBuffer whole, const void *bytes, size_t len) {
    size_t at = (uintptr_t)bytes - (uintptr_t)whole.bytes;
    return at <= whole.len && len <= whole.len - at;
}

static void start(void *context, uint8_t way, const SelvedgePiece *list, size_t count) {
    struct channel *channel = &channels[way];
    CHECK(channel->polls_left == 0 && count > 0 && count <= PIECES && count == cleaned_count);
    for (size_t nth = 0; nth < count; nth++) {
        SelvedgePiece piece = channel->list[nth] = list[nth];
        const void *own = way == SELVEDGE_TO_HOST ? piece.from : piece.to;
        CHECK(is_inside(card, own, piece.len) && is_inside(cleaned[nth], own, piece.len));
        CHECK(is_inside(host, way == SELVEDGE_TO_HOST ? piece.to : piece.from, piece.len));
        CHECK(((uintptr_t)piece.to | (uintptr_t)piece.from | piece.len) % ALIGN == 0);
    }
    channel->count = count, channel->polls_left = POLLS, cleaned_count = 0;
}

static int32_t poll(void *context, uint8_t way) {
    struct channel *channel = &channels[way];
    CHECK(channel->polls_left > 0);
    if (--channel->polls_left > 0) return SELVEDGE_PENDING;
    if (*is_broken) return -1;
    for (SelvedgePiece *piece = channel->list; piece < channel->list + channel->count; piece++) {
        if (way == SELVEDGE_TO_HOST) __builtin_memcpy(piece->to, piece->from, piece->len);
        dma_moved[way] += piece->len;
    }
    return SELVEDGE_DONE;
}

static void clean(void *context, void *bytes, size_t len) {
    CHECK(cleaned_count < PIECES);
    cleaned[cleaned_count++] = (SelvedgeBuffer){bytes, len};
}

/* The processor sees what came from the host only now. */
static void invalidate(void *context, void *bytes, size_t len) {
    struct channel *channel = &channels[SELVEDGE_FROM_HOST];
    CHECK(channel->polls_left == 0);
    for (SelvedgePiece *piece = channel->list; piece < channel->list + channel->count; piece++)
        if (is_inside((SelvedgeBuffer){bytes, len}, piece->to, piece->len))
            __builtin_memcpy(piece->to, piece->from, piece->len);
}

SelvedgeDma dma_between(SelvedgeBuffer own, SelvedgeBuffer hosts, volatile uint32_t *flag) {
    card = own, host = hosts, is_broken = flag;
    return (SelvedgeDma){.align = ALIGN, .pieces = PIECES, .shortest = 128, .start = start, .poll = poll};
}

SelvedgeCache dma_cache(void) {
    return (SelvedgeCache){0, clean, invalidate};
}
