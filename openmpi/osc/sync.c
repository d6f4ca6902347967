/* Epochs. Locks are words that origins change by atomics; the active modes use messages. */
#include "window.h"

#include "ompi/mca/coll/coll.h"

enum { TAG_POSTED = 1, TAG_COMPLETED };

static const uint64_t SHARED = 1, EXCLUSIVE = 1ull << 32, SHARERS = (1ull << 32) - 1;

int perform(struct window *window, int rank, SelvedgeWork *work, uint64_t *fetched) {
    const struct route *route = route_to(window->comm, rank);
    SelvedgeRequest request = {0};
    if (!route) return OMPI_ERR_UNREACH;
    work->peer = route->peer;
    PATIENTLY(selvedge_post(fabric, work, &request));
    if (await(&request) < 0) return error_of(&request);
    if (fetched) *fetched = request.completion.data;
    return OMPI_SUCCESS;
}

static int add(struct window *window, int rank, size_t word, uint64_t amount, uint64_t *old) {
    SelvedgeWork work = {.action = SELVEDGE_FETCH_ADD, .bytes = &amount, .len = sizeof amount,
                         .key = window->parts[rank].state_key, .address = word};
    return perform(window, rank, &work, old);
}

/* Adds `amount` to a word that has none of the bits of `conflict`. Two that try at once both back
 * off, for different times. */
static int acquire(struct window *window, int rank, size_t word, uint64_t amount, uint64_t conflict) {
    for (unsigned tries = 0, seed = window->comm->c_my_rank;; tries++) {
        uint64_t old;
        TRY(add(window, rank, word, amount, &old));
        if (!(old & conflict)) return OMPI_SUCCESS;
        TRY(add(window, rank, word, -amount, NULL));
        do {
            for (int turns = rand_r(&seed) % (4 << (tries < 6 ? tries : 6)); turns >= 0; turns--) opal_progress();
            TRY(add(window, rank, word, 0, &old));
        } while (old & conflict);
    }
}

int take_guard(struct window *window, int rank) {
    return acquire(window, rank, offsetof(struct state, guard), 1, UINT64_MAX);
}

int drop_guard(struct window *window, int rank) { return add(window, rank, offsetof(struct state, guard), -1, NULL); }

static int drain(struct window *window, volatile int32_t *pending) {
    /* A program may spin on flushes that have nothing to wait for. */
    if (!*pending) opal_progress();
    for (unsigned turns = 0; __atomic_load_n(pending, __ATOMIC_ACQUIRE);) take_turn(&turns);
    return OPAL_UNLIKELY(window->error) ? __atomic_exchange_n(&window->error, 0, __ATOMIC_RELAXED) : OMPI_SUCCESS;
}

static int flush(int rank, ompi_win_t *win) {
    struct window *window = WINDOW_OF(win);
    /* Open MPI passes any rank on. */
    if (rank < 0 || rank >= ompi_comm_size(window->comm)) return rank == MPI_PROC_NULL ? OMPI_SUCCESS : MPI_ERR_RANK;
    return drain(window, &window->targets[rank].pending);
}

int flush_all(ompi_win_t *win) { return drain(WINDOW_OF(win), &WINDOW_OF(win)->pending); }

static int synchronise(ompi_win_t *win) {
    (void)win;
    __atomic_thread_fence(__ATOMIC_SEQ_CST);
    opal_progress();
    return OMPI_SUCCESS;
}

static int fence(int asserted, ompi_win_t *win) {
    struct window *window = WINDOW_OF(win);
    (void)asserted;
    int flushed = flush_all(win);
    TRY(window->comm->c_coll->coll_barrier(window->comm, window->comm->c_coll->coll_barrier_module));
    return flushed;
}

/* Passive targets */

static int lock(int kind, int rank, int asserted, ompi_win_t *win) {
    struct window *window = WINDOW_OF(win);
    struct target *target = window->targets + rank;
    if (target->lock || window->holds_all) return OMPI_ERR_RMA_SYNC;
    if (!(target->is_unchecked = asserted & MPI_MODE_NOCHECK)) {
        bool is_exclusive = kind == MPI_LOCK_EXCLUSIVE;
        if (is_exclusive) TRY(acquire(window, 0, offsetof(struct state, lock_of_all), EXCLUSIVE, SHARERS));
        TRY(acquire(window, rank, offsetof(struct state, lock), is_exclusive ? EXCLUSIVE : SHARED,
                    is_exclusive ? UINT64_MAX : ~SHARERS));
    }
    target->lock = kind;
    return OMPI_SUCCESS;
}

static int unlock(int rank, ompi_win_t *win) {
    struct window *window = WINDOW_OF(win);
    struct target *target = window->targets + rank;
    bool is_exclusive = target->lock == MPI_LOCK_EXCLUSIVE;
    if (!target->lock) return OMPI_ERR_RMA_SYNC;
    int flushed = flush(rank, win);
    target->lock = 0;
    if (target->is_unchecked) return flushed;
    TRY(add(window, rank, offsetof(struct state, lock), is_exclusive ? -EXCLUSIVE : -SHARED, NULL));
    if (is_exclusive) TRY(add(window, 0, offsetof(struct state, lock_of_all), -EXCLUSIVE, NULL));
    return flushed;
}

static int lock_all(int asserted, ompi_win_t *win) {
    struct window *window = WINDOW_OF(win);
    if (window->holds_all) return OMPI_ERR_RMA_SYNC;
    if (!(window->is_all_unchecked = asserted & MPI_MODE_NOCHECK))
        TRY(acquire(window, 0, offsetof(struct state, lock_of_all), SHARED, ~SHARERS));
    window->holds_all = true;
    return OMPI_SUCCESS;
}

static int unlock_all(ompi_win_t *win) {
    struct window *window = WINDOW_OF(win);
    if (!window->holds_all) return OMPI_ERR_RMA_SYNC;
    int flushed = flush_all(win);
    window->holds_all = false;
    if (!window->is_all_unchecked) TRY(add(window, 0, offsetof(struct state, lock_of_all), -SHARED, NULL));
    return flushed;
}

/* Active targets */

/* The window's ranks of a group's members, or null. */
static int *ranks_of(ompi_group_t *group, struct window *window) {
    int count = ompi_group_size(group), *ranks = calloc(2 * count + 1, sizeof *ranks);
    if (!ranks) return NULL;
    for (int nth = 0; nth < count; nth++) ranks[count + nth] = nth;
    if (count) ompi_group_translate_ranks(group, count, ranks + count, window->comm->c_local_group, ranks);
    for (int nth = 0; nth < count; nth++)
        if (ranks[nth] == MPI_UNDEFINED) return free(ranks), NULL;
    return ranks;
}

static int tell(struct window *window, const int *ranks, int count, int tag) {
    while (count--)
        TRY(MCA_PML_CALL(send(NULL, 0, MPI_BYTE, ranks[count], tag, MCA_PML_BASE_SEND_STANDARD, window->comm)));
    return OMPI_SUCCESS;
}

static int hear(struct window *window, int rank, int tag) {
    return MCA_PML_CALL(recv(NULL, 0, MPI_BYTE, rank, tag, window->comm, MPI_STATUS_IGNORE));
}

static int post(ompi_group_t *origins, int asserted, ompi_win_t *win) {
    struct window *window = WINDOW_OF(win);
    if (window->is_exposed) return OMPI_ERR_RMA_SYNC;
    int *ranks = ranks_of(origins, window);
    if (!ranks) return MPI_ERR_GROUP;
    window->is_exposed = true, window->awaited = ompi_group_size(origins);
    int outcome = tell(window, ranks, asserted & MPI_MODE_NOCHECK ? 0 : window->awaited, TAG_POSTED);
    free(ranks);
    return outcome;
}

static int start(ompi_group_t *targets, int asserted, ompi_win_t *win) {
    struct window *window = WINDOW_OF(win);
    if (window->started) return OMPI_ERR_RMA_SYNC;
    if (!(window->started = ranks_of(targets, window))) return MPI_ERR_GROUP;
    window->started_count = ompi_group_size(targets);
    for (int nth = 0; nth < window->started_count && !(asserted & MPI_MODE_NOCHECK); nth++)
        TRY(hear(window, window->started[nth], TAG_POSTED));
    return OMPI_SUCCESS;
}

static int complete(ompi_win_t *win) {
    struct window *window = WINDOW_OF(win);
    if (!window->started) return OMPI_ERR_RMA_SYNC;
    int flushed = flush_all(win), told = tell(window, window->started, window->started_count, TAG_COMPLETED);
    free(window->started);
    window->started = NULL;
    return flushed == OMPI_SUCCESS ? told : flushed;
}

static int test(ompi_win_t *win, int *is_over) {
    struct window *window = WINDOW_OF(win);
    if (!window->is_exposed) return OMPI_ERR_RMA_SYNC;
    for (; window->awaited; window->awaited--) {
        TRY(MCA_PML_CALL(iprobe(MPI_ANY_SOURCE, TAG_COMPLETED, window->comm, is_over, MPI_STATUS_IGNORE)));
        if (!*is_over) return OMPI_SUCCESS;
        TRY(hear(window, MPI_ANY_SOURCE, TAG_COMPLETED));
    }
    *is_over = true, window->is_exposed = false;
    return OMPI_SUCCESS;
}

static int wait_for_origins(ompi_win_t *win) {
    for (int is_over = false; !is_over;) TRY(test(win, &is_over));
    return OMPI_SUCCESS;
}

void offer_sync(ompi_osc_base_module_t *module) {
    module->osc_fence = fence, module->osc_sync = synchronise;
    module->osc_post = post, module->osc_start = start, module->osc_complete = complete;
    module->osc_test = test, module->osc_wait = wait_for_origins;
    module->osc_lock = lock, module->osc_unlock = unlock;
    module->osc_lock_all = lock_all, module->osc_unlock_all = unlock_all;
    module->osc_flush = module->osc_flush_local = flush;
    module->osc_flush_all = module->osc_flush_local_all = flush_all;
}
