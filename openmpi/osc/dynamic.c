/* Dynamic windows. Each rank lists what it has attached, in order of address. An origin keeps a copy
 * of the list, and checks its version before each access. */
#include "window.h"

/* How many entries start at or before `address`. */
static size_t count_up_to(const struct state *state, uint64_t address) {
    size_t low = 0;
    for (size_t high = state->count; low < high;) {
        size_t middle = (low + high) / 2;
        if (state->attached[middle].base <= address) low = middle + 1;
        else high = middle;
    }
    return low;
}

static int insert(struct state *state, void *base, size_t len) {
    struct attached added = {(uintptr_t)base, len, 0, 0}, *place = state->attached + count_up_to(state, added.base);
    struct attached *end = state->attached + state->count;
    if ((place > state->attached && place[-1].base + place[-1].len > added.base) ||
        (place < end && added.base + len > place->base))
        return MPI_ERR_RMA_ATTACH;
    if (state->count == MOST_ATTACHED) {
        fprintf(stderr, "selvedge: a rank can attach at most %d regions to one window\n", MOST_ATTACHED);
        return MPI_ERR_RMA_ATTACH;
    }
    uint8_t rights = SELVEDGE_MAY_READ | SELVEDGE_MAY_WRITE | SELVEDGE_BY_ADDRESS;
    int32_t code = selvedge_register(fabric, base, len, rights, 0, &added.region, &added.key);
    if (code < 0) return refusal(code), MPI_ERR_RMA_ATTACH;
    memmove(place + 1, place, (end - place) * sizeof *place);
    *place = added, state->count++;
    return OMPI_SUCCESS;
}

static int erase(struct state *state, const void *base) {
    size_t after = count_up_to(state, (uintptr_t)base);
    struct attached *place = state->attached + after - 1;
    if (!after || place->base != (uintptr_t)base) return MPI_ERR_BASE;
    selvedge_remove_region(fabric, place->region);
    memmove(place, place + 1, (state->count-- - after) * sizeof *place);
    return OMPI_SUCCESS;
}

static int change(ompi_win_t *win, void *base, size_t len, bool attaches) {
    struct window *window = WINDOW_OF(win);
    int rank = window->comm->c_my_rank;
    if (!window->is_dynamic) return MPI_ERR_RMA_FLAVOR;
    TRY(take_guard(window, rank));
    int outcome = attaches ? insert(window->state, base, len) : erase(window->state, base);
    __atomic_add_fetch(&window->state->version, 1, __ATOMIC_RELEASE);
    TRY(drop_guard(window, rank));
    return outcome;
}

static int attach(ompi_win_t *win, void *base, size_t len) { return change(win, base, len, true); }

static int detach(ompi_win_t *win, const void *base) { return change(win, (void *)base, 0, false); }

static int read_state(struct window *window, int rank, void *bytes, size_t len) {
    SelvedgeWork work = {.action = SELVEDGE_READ, .bytes = bytes, .len = len, .key = window->parts[rank].state_key};
    return perform(window, rank, &work, NULL);
}

/* Under the rank's guard. */
static int copy_list(struct window *window, int rank) {
    struct state head, **known = &window->targets[rank].known;
    TRY(read_state(window, rank, &head, sizeof head));
    size_t len = sizeof head + (head.count <= MOST_ATTACHED ? head.count : 0) * sizeof(struct attached);
    free(*known);
    if (!(*known = calloc(1, len))) return OMPI_ERR_OUT_OF_RESOURCE;
    int outcome = read_state(window, rank, *known, len);
    (*known)->count = outcome == OMPI_SUCCESS ? (len - sizeof head) / sizeof(struct attached) : 0;
    return outcome;
}

/* Returns how many pieces the ranges have, or zero if a byte is not attached. `pieces` may be null. */
static size_t cut(const struct state *state, struct ranges ranges, SelvedgeRange *pieces) {
    size_t count = 0;
    for (const SelvedgeRange *range = ranges.all; range < ranges.all + ranges.count; range++) {
        for (uint64_t at = range->address, left = range->len, len; left; at += len, left -= len, count++) {
            size_t after = count_up_to(state, at);
            const struct attached *found = state->attached + after - 1;
            if (!after || at - found->base >= found->len) return 0;
            len = found->base + found->len - at < left ? found->base + found->len - at : left;
            if (pieces) pieces[count] = (SelvedgeRange){found->key, at, len};
        }
    }
    return count;
}

static int look_up(struct window *window, int rank, struct ranges *ranges) {
    struct state head, **known = &window->targets[rank].known;
    TRY(read_state(window, rank, &head, sizeof head));
    if (!*known || (*known)->version != head.version) {
        TRY(take_guard(window, rank));
        int outcome = copy_list(window, rank);
        TRY(drop_guard(window, rank));
        TRY(outcome);
    }
    size_t count = cut(*known, *ranges, NULL);
    SelvedgeRange *pieces = count ? malloc(count * sizeof *pieces) : NULL;
    if (!pieces) return count ? OMPI_ERR_OUT_OF_RESOURCE : MPI_ERR_RMA_RANGE;
    cut(*known, *ranges, pieces);
    free(ranges->all);
    *ranges = (struct ranges){pieces, count};
    return OMPI_SUCCESS;
}

int find_keys(struct window *window, int rank, struct ranges *ranges) {
    OPAL_THREAD_LOCK(&window->known_lock);
    int outcome = look_up(window, rank, ranges);
    OPAL_THREAD_UNLOCK(&window->known_lock);
    return outcome;
}

void offer_dynamic(ompi_osc_base_module_t *module) { module->osc_win_attach = attach, module->osc_win_detach = detach; }
