/* Making and freeing windows. */
#include "window.h"

#include "ompi/mca/coll/coll.h"

static void release(struct window *window) {
    if (window->region) selvedge_remove_region(fabric, window->region);
    if (window->state_region) selvedge_remove_region(fabric, window->state_region);
    for (uint64_t nth = 0; window->state && nth < window->state->count; nth++)
        selvedge_remove_region(fabric, window->state->attached[nth].region);
    for (int rank = 0; window->targets && rank < ompi_comm_size(window->comm); rank++) free(window->targets[rank].known);
    selvedge_free(window->allocated);
    ompi_comm_free(&window->comm);
    OBJ_DESTRUCT(&window->known_lock);
    free(window->parts), free(window->targets), free(window->state), free(window->started), free(window);
}

static int free_window(ompi_win_t *win) {
    struct window *window = WINDOW_OF(win);
    ompi_communicator_t *comm = window->comm;
    int flushed = flush_all(win), met = comm->c_coll->coll_barrier(comm, comm->c_coll->coll_barrier_module);
    release(window);
    return flushed == OMPI_SUCCESS ? met : flushed;
}

static int query_shared(ompi_win_t *win, int rank, size_t *size, int *unit, void *base) {
    return (void)win, (void)rank, (void)size, (void)unit, (void)base, MPI_ERR_RMA_FLAVOR;
}

/* This rank's part, whose state has no key if it could not be made. */
static struct part expose(struct window *window, void **base, size_t size, int unit, int flavor) {
    enum { RIGHTS = SELVEDGE_MAY_READ | SELVEDGE_MAY_WRITE };
    size_t state_len = sizeof(struct state) + (window->is_dynamic ? MOST_ATTACHED * sizeof(struct attached) : 0);
    struct part part = {.size = size, .unit = unit};
    int32_t code = 0;
    if (flavor == MPI_WIN_FLAVOR_ALLOCATE) {
        *base = window->allocated = size ? selvedge_allocate(size) : NULL;
        if (size && !*base) code = SELVEDGE_SYSTEM;
    }
    if (size && code == 0) {
        part.base = (uintptr_t)*base;
        code = selvedge_register(fabric, *base, size, RIGHTS | SELVEDGE_BY_ADDRESS, 0, &window->region, &part.key);
    }
    if (code == 0 && window->targets && (window->state = calloc(1, state_len)))
        code = selvedge_register(fabric, window->state, state_len, RIGHTS, 0, &window->state_region, &part.state_key);
    if (code < 0) refusal(code);
    return part;
}

static int make_window(ompi_win_t *win, void **base, size_t size, int unit, ompi_communicator_t *given,
                       opal_info_t *info, int flavor, int *model) {
    int ranks = ompi_comm_size(given);
    ompi_communicator_t *comm;
    (void)info;
    TRY(ompi_comm_dup(given, &comm));
    struct window *window = calloc(1, sizeof *window);
    if (!window) return ompi_comm_free(&comm), OMPI_ERR_OUT_OF_RESOURCE;
    window->comm = comm, window->is_dynamic = flavor == MPI_WIN_FLAVOR_DYNAMIC;
    window->parts = calloc(ranks, sizeof *window->parts), window->targets = calloc(ranks, sizeof *window->targets);
    OBJ_CONSTRUCT(&window->known_lock, opal_mutex_t);

    struct part own = expose(window, base, size, unit, flavor);
    int outcome = !window->parts ? OMPI_ERR_OUT_OF_RESOURCE
                                 : comm->c_coll->coll_allgather(&own, sizeof own, MPI_BYTE, window->parts, sizeof own,
                                                                MPI_BYTE, comm, comm->c_coll->coll_allgather_module);
    for (int rank = 0; rank < ranks && outcome == OMPI_SUCCESS; rank++)
        if (!window->parts[rank].state_key) outcome = OMPI_ERR_OUT_OF_RESOURCE;
    if (outcome != OMPI_SUCCESS) return release(window), outcome;

    window->super.osc_free = free_window, window->super.osc_win_shared_query = query_shared;
    offer_dynamic(&window->super), offer_accesses(&window->super), offer_sync(&window->super);
    win->w_osc_module = &window->super;
    *model = MPI_WIN_UNIFIED;
    return OMPI_SUCCESS;
}

/* Open MPI's `sm`, at 100, keeps the windows that lie in its own shared memory. */
static int priority_for(ompi_win_t *win, void **base, size_t size, int unit, ompi_communicator_t *comm,
                        opal_info_t *info, int flavor) {
    (void)win, (void)base, (void)size, (void)unit, (void)comm, (void)info;
    return fabric && flavor != MPI_WIN_FLAVOR_SHARED ? 90 : -1;
}

static int begin(bool has_progress_threads, bool has_threads) {
    return (void)has_progress_threads, (void)has_threads, OMPI_SUCCESS;
}

static int end(void) { return OMPI_SUCCESS; }

EXPORTED ompi_osc_base_component_t mca_osc_selvedge_component = {
    .osc_version = {OMPI_OSC_BASE_VERSION_3_0_0, COMPONENT_HEAD},
    .osc_init = begin,
    .osc_query = priority_for,
    .osc_select = make_window,
    .osc_finalize = end,
};
