/* Puts, gets and accumulates. One that is dense on both sides is one operation of the library's.
 * Any other is a *whole* request with parts. */
#include "window.h"

#include "ompi/proc/proc.h"
#include "opal/datatype/opal_convertor.h"

/* The library's limits for one atomic and one list. */
enum { ATOMIC_BYTES = 512, MOST_RANGES = 65536 };
/* Parts of a long accumulate that may be under way. */
enum { MOST_PARTS = 1024 };

#define NOTHING TYPED(NULL, 0, MPI_BYTE)

/* One call of the program's. The target's buffer is an address there. */
struct access {
    struct window *window;
    int rank;
    struct typed target;
    /* Null unless the program wants a request. */
    ompi_request_t **handle;
};

INLINED struct access aim(ompi_win_t *win, int rank, ptrdiff_t place, int count, ompi_datatype_t *type,
                          ompi_request_t **handle) {
    const struct part *part = WINDOW_OF(win)->parts + rank;
    return (struct access){WINDOW_OF(win), rank, TYPED(part->base + place * part->unit, count, type), handle};
}

INLINED void count(volatile int32_t *counter, int32_t change) {
    if (OPAL_UNLIKELY(opal_using_threads())) __atomic_add_fetch(counter, change, __ATOMIC_ACQ_REL);
    else *counter += change;
}

/* A request that flushes wait for, until `end` has been called on it. */
INLINED struct request *begin(struct window *window, int rank) {
    struct request *request = take_request();
    if (OPAL_UNLIKELY(!request)) return NULL;
    request->access.window = window, request->access.target = rank;
    request->access.whole = NULL, request->access.result = NULL;
    count(&window->pending, 1), count(&window->targets[rank].pending, 1);
    return request;
}

INLINED void uncount(struct window *window, int rank) {
    count(&window->targets[rank].pending, -1), count(&window->pending, -1);
}

static void end_part_of(struct request *whole) {
    if (__atomic_sub_fetch(&whole->access.parts, 1, __ATOMIC_ACQ_REL)) return;
    bool is_read = whole->data.type && whole->super.req_status.MPI_ERROR == MPI_SUCCESS;
    unstage(whole, is_read ? whole->access.len : 0);
    uncount(whole->access.window, whole->access.target);
    ompi_request_complete(&whole->super, true);
    let_go(whole);
}

static void on_end(SelvedgeRequest *work) {
    struct request *request = request_of(work), *whole = request->access.whole;
    struct window *window = request->access.window;
    int rank = request->access.target;
    if (OPAL_UNLIKELY(work->completion.status < 0)) {
        window->error = error_of(work);
        if (whole) whole->super.req_status.MPI_ERROR = window->error;
    } else if (request->access.result) {
        memcpy(request->access.result, &work->completion.data, work->completion.len);
    }
    if (whole) end_part_of(whole);
    /* The program never saw it, and it holds nothing. */
    if (OPAL_UNLIKELY(opal_using_threads())) request->super.req_type = OMPI_REQUEST_WIN, let_go(request);
    else keep_spare(request);
    uncount(window, rank);
}

#define LAUNCH(request, call)                                                                      \
    do {                                                                                           \
        (request)->work.on_end = on_end;                                                           \
        if (PATIENTLY(call) != SELVEDGE_PENDING) on_end(&(request)->work);                         \
    } while (0)

/* Whether an access can be one operation. */
INLINED bool is_plain(const struct access *access, struct typed local) {
    return OPAL_LIKELY(!access->handle && !access->window->is_dynamic && is_dense(local) && is_dense(access->target));
}

INLINED bool is_inside(const struct part *part, uint64_t address, uint64_t len) {
    return address - part->base <= part->size && len <= part->size - (address - part->base);
}

/* Wholes */

/* The first `left` of the target's bytes, in the order of its type. */
static int list_ranges(const struct access *access, size_t left, struct ranges *ranges) {
    const struct part *part = access->window->parts + access->rank;
    struct typed target = access->target;
    opal_convertor_t convertor;
    int outcome = OMPI_SUCCESS;
    OBJ_CONSTRUCT(&convertor, opal_convertor_t);
    opal_convertor_copy_and_prepare_for_send(ompi_proc_local()->super.proc_convertor, &target.type->super,
                                             target.count, target.buffer, 0, &convertor);
    for (size_t room = 0, is_whole = false; left && !is_whole && outcome == OMPI_SUCCESS;) {
        struct iovec pieces[64];
        uint32_t found = 64;
        size_t len;
        is_whole = opal_convertor_raw(&convertor, pieces, &found, &len);
        SelvedgeRange *all = ranges->count + found > room ? realloc(ranges->all, (room = 2 * room + 64) * sizeof *all) : ranges->all;
        if (!all) outcome = OMPI_ERR_OUT_OF_RESOURCE, found = 0;
        else ranges->all = all;
        for (struct iovec *piece = pieces; piece < pieces + found; piece++) {
            if (piece->iov_len > left) piece->iov_len = left;
            left -= piece->iov_len;
            if (piece->iov_len) all[ranges->count++] = (SelvedgeRange){part->key, (uintptr_t)piece->iov_base, piece->iov_len};
            if (piece->iov_len && !access->window->is_dynamic && !is_inside(part, (uintptr_t)piece->iov_base, piece->iov_len))
                outcome = MPI_ERR_RMA_RANGE;
        }
    }
    OBJ_DESTRUCT(&convertor);
    if (outcome != OMPI_SUCCESS || !access->window->is_dynamic || !ranges->count) return outcome;
    return find_keys(access->window, access->rank, ranges);
}

/* Posts one part of `whole`; or, if that is null, performs it. */
static int add_part(const struct access *access, struct request *whole, SelvedgeWork *work) {
    if (!whole) return perform(access->window, access->rank, work, NULL);
    const struct route *route = route_to(access->window->comm, access->rank);
    struct request *part = route ? begin(access->window, access->rank) : NULL;
    if (!part) return route ? OMPI_ERR_OUT_OF_RESOURCE : OMPI_ERR_UNREACH;
    for (unsigned turns = 0; whole->access.parts > MOST_PARTS;) take_turn(&turns);
    __atomic_add_fetch(&whole->access.parts, 1, __ATOMIC_RELAXED);
    part->access.whole = whole, work->peer = route->peer;
    LAUNCH(part, selvedge_post(fabric, work, &part->work));
    return OMPI_SUCCESS;
}

/* Reads or writes `bytes`, which hold the ranges end to end. */
static int move(const struct access *access, struct request *whole, uint8_t action, struct ranges ranges, char *bytes) {
    for (size_t first = 0; first < ranges.count; first += MOST_RANGES) {
        SelvedgeWork work = {.action = action, .bytes = bytes, .ranges = ranges.all + first};
        while (work.range_count < MOST_RANGES && first + work.range_count < ranges.count)
            work.len += work.ranges[work.range_count++].len;
        TRY(add_part(access, whole, &work));
        bytes += work.len;
    }
    return OMPI_SUCCESS;
}

/* Applies an atomic of the library's to each element. `old` is null unless it fetches. */
static int apply(const struct access *access, struct request *whole, SelvedgeWork work, struct ranges ranges,
                 char *operands, char *old) {
    size_t done = 0;
    for (const SelvedgeRange *range = ranges.all; range < ranges.all + ranges.count; range++) {
        for (size_t at = 0; at < range->len; at += work.len, done += work.len) {
            work.key = range->key, work.address = range->address + at;
            work.len = range->len - at < ATOMIC_BYTES ? range->len - at : ATOMIC_BYTES;
            work.bytes = operands + done, work.result = old ? old + done : NULL;
            TRY(add_part(access, whole, &work));
        }
    }
    return OMPI_SUCCESS;
}

/* What an accumulate does, or a swap with the value that it must find. */
struct update {
    ompi_op_t *op;
    ompi_datatype_t *element;
    const void *expected;
};

/* Makes `bytes`, which the target held, what the update leaves there. */
static int combine(struct update update, char *bytes, const char *operands, size_t len) {
    size_t count = len / update.element->super.size, extent = update.element->super.ub - update.element->super.lb;
    if (update.op == MPI_REPLACE) {
        if (!update.expected || memcmp(bytes, update.expected, len) == 0) memcpy(bytes, operands, len);
        return OMPI_SUCCESS;
    }
    /* A pair may have padding, which the packed forms lack. */
    char *arrays = malloc(2 * count * extent);
    if (!arrays) return OMPI_ERR_OUT_OF_RESOURCE;
    struct typed given = TYPED(arrays, count, update.element), result = TYPED(arrays + count * extent, count, update.element);
    unpack(given, operands, len), unpack(result, bytes, len);
    int outcome = PMPI_Reduce_local(given.buffer, result.buffer, count, update.element, update.op);
    pack(result, bytes);
    free(arrays);
    return outcome;
}

/* For elements that the library has no atomics for: reads, combines and writes under the guard. */
static int update_guarded(const struct access *access, struct update update, struct ranges ranges,
                          size_t len, const char *operands, char *old) {
    char *bytes = malloc(len);
    int outcome = bytes ? take_guard(access->window, access->rank) : OMPI_ERR_OUT_OF_RESOURCE;
    if (outcome == OMPI_SUCCESS) {
        outcome = move(access, NULL, SELVEDGE_READ, ranges, bytes);
        if (outcome == OMPI_SUCCESS && old) memcpy(old, bytes, len);
        if (outcome == OMPI_SUCCESS && update.op != MPI_NO_OP) outcome = combine(update, bytes, operands, len);
        if (outcome == OMPI_SUCCESS && update.op != MPI_NO_OP) outcome = move(access, NULL, SELVEDGE_WRITE, ranges, bytes);
        int dropped = drop_guard(access->window, access->rank);
        if (outcome == OMPI_SUCCESS) outcome = dropped;
    }
    free(bytes);
    return outcome;
}

static int update_atomically(const struct access *access, struct request *whole, struct update update,
                             struct ranges ranges, char *operands, char *old) {
    SelvedgeWork work = {.action = old ? SELVEDGE_FETCH : SELVEDGE_ATOMIC, .op = op_number(update.op),
                         .type = type_number(update.element)};
    if (!update.expected) return apply(access, whole, work, ranges, operands, old);
    size_t len = ranges.all->len;
    memcpy(whole->access.inputs, operands, len), memcpy((char *)whole->access.inputs + len, update.expected, len);
    work.op = SELVEDGE_OP_SWAP_IF_EQUAL, work.bytes = whole->access.inputs, work.len = 2 * len, work.result = old;
    work.key = ranges.all->key, work.address = ranges.all->address;
    return add_part(access, whole, &work);
}

/* Whether the library's atomics cover a range. That rests on the type and the place alone, so
 * accumulates that may meet take the same way. */
static bool can_apply(struct update update, const SelvedgeRange *range) {
    size_t size = update.element->super.size;
    return type_number(update.element) >= 0 && op_number(update.op) >= 0 && !(range->address % size) && !(range->len % size);
}

static int update_ranges(const struct access *access, struct request *whole, struct update update,
                         struct ranges ranges, char *operands, char *old) {
    for (size_t first = 0, done = 0; first < ranges.count;) {
        struct ranges run = {ranges.all + first, 0};
        bool is_atomic = can_apply(update, run.all);
        size_t at = done;
        for (; first < ranges.count && can_apply(update, ranges.all + first) == is_atomic; run.count++)
            done += ranges.all[first++].len;
        TRY(is_atomic ? update_atomically(access, whole, update, run, operands + at, old ? old + at : NULL)
                      : update_guarded(access, update, run, done - at, operands + at, old ? old + at : NULL));
    }
    return OMPI_SUCCESS;
}

/* Any access: it sends `given` and fetches `taken`, where each is not `NOTHING`. */
static OUTLINED int start_whole(const struct access *access, struct typed given, struct typed taken, struct update update) {
    bool gives = update.op ? update.op != MPI_NO_OP : given.count > 0, takes = taken.count > 0;
    /* As with a message, the side that takes may have more room than is needed. */
    size_t len = bytes_in(gives ? given : access->target), packed = is_dense(given) ? 0 : len, staged = is_dense(taken) ? 0 : len;
    if (len > bytes_in(access->target) || (takes && len > bytes_in(taken))) return MPI_ERR_TYPE;
    struct request *whole = begin(access->window, access->rank);
    if (!whole) return OMPI_ERR_OUT_OF_RESOURCE;
    whole->super.req_type = OMPI_REQUEST_WIN, whole->super.req_status = ompi_status_empty, whole->access.parts = 1;
    whole->access.len = len;
    hold(whole);

    struct ranges ranges = {NULL, 0};
    int outcome = gives || takes ? list_ranges(access, len, &ranges) : OMPI_SUCCESS;
    if (outcome == OMPI_SUCCESS && packed + staged && !(whole->staging = malloc(packed + staged)))
        outcome = OMPI_ERR_OUT_OF_RESOURCE;
    if (outcome == OMPI_SUCCESS && ranges.count) {
        char *old = staged ? whole->staging : takes ? start_of(taken) : NULL;
        char *operands = packed ? (char *)whole->staging + staged : start_of(given);
        if (packed) pack(given, operands);
        if (staged) remember(whole, taken);
        outcome = update.op ? update_ranges(access, whole, update, ranges, operands, old)
                            : move(access, whole, takes ? SELVEDGE_READ : SELVEDGE_WRITE, ranges, takes ? old : operands);
    }
    free(ranges.all);
    if (outcome != OMPI_SUCCESS) whole->super.req_status.MPI_ERROR = MPI_ERR_OTHER;
    end_part_of(whole);
    if (access->handle && outcome == OMPI_SUCCESS) *access->handle = &whole->super;
    else let_go(whole);
    return outcome;
}

/* The calls */

#define START(name, win)                                                                           \
    ({                                                                                             \
        int outcome_ = (name);                                                                     \
        if (handle && outcome_ == OMPI_SUCCESS) (*handle)->req_mpi_object.win = win;               \
        outcome_;                                                                                  \
    })

INLINED int transfer(struct access access, struct typed local, bool is_get) {
    const struct part *part = access.window->parts + access.rank;
    uint64_t address = (uintptr_t)start_of(access.target), len = bytes_in(local);
    const struct route *route;
    struct request *request;
    if (is_plain(&access, local) && len && len == bytes_in(access.target) && is_inside(part, address, len) &&
        (route = route_to(access.window->comm, access.rank)) && (request = begin(access.window, access.rank))) {
        if (is_get) LAUNCH(request, selvedge_read(fabric, route->peer, start_of(local), len, part->key, address, &request->work));
        else LAUNCH(request, selvedge_write(fabric, route->peer, start_of(local), len, part->key, address, &request->work));
        return OMPI_SUCCESS;
    }
    struct access copy = access;
    return start_whole(&copy, is_get ? NOTHING : local, is_get ? local : NOTHING, (struct update){0});
}

static int rput(const void *origin, int count, ompi_datatype_t *type, int rank, ptrdiff_t place, int target_count,
                ompi_datatype_t *target_type, ompi_win_t *win, ompi_request_t **handle) {
    return START(transfer(aim(win, rank, place, target_count, target_type, handle), TYPED(origin, count, type), false), win);
}

static int put(const void *origin, int count, ompi_datatype_t *type, int rank, ptrdiff_t place, int target_count,
               ompi_datatype_t *target_type, ompi_win_t *win) {
    return transfer(aim(win, rank, place, target_count, target_type, NULL), TYPED(origin, count, type), false);
}

static int rget(void *origin, int count, ompi_datatype_t *type, int rank, ptrdiff_t place, int target_count,
                ompi_datatype_t *target_type, ompi_win_t *win, ompi_request_t **handle) {
    return START(transfer(aim(win, rank, place, target_count, target_type, handle), TYPED(origin, count, type), true), win);
}

static int get(void *origin, int count, ompi_datatype_t *type, int rank, ptrdiff_t place, int target_count,
               ompi_datatype_t *target_type, ompi_win_t *win) {
    return rget(origin, count, type, rank, place, target_count, target_type, win, NULL);
}

/* Updates one element of a predefined type, in one operation if that is possible. `result` may be null. */
static int update_one(struct access access, const void *operand, void *result, struct update update) {
    const struct part *part = access.window->parts + access.rank;
    uint64_t address = (uintptr_t)access.target.buffer, len = update.element->super.size;
    int type = type_number(update.element), op = update.expected ? SELVEDGE_OP_SWAP_IF_EQUAL : op_number(update.op);
    const struct route *route;
    struct request *request;
    if (type < 0 || op < 0 || access.window->is_dynamic || address & (len - 1) || !is_inside(part, address, len) ||
        !(route = route_to(access.window->comm, access.rank)) || !(request = begin(access.window, access.rank))) {
        struct typed given = update.op == MPI_NO_OP ? NOTHING : TYPED(operand, 1, update.element);
        return start_whole(&access, given, result ? TYPED(result, 1, update.element) : NOTHING, update);
    }
    char *inputs = (char *)request->access.inputs;
    if (op != SELVEDGE_OP_READ) memcpy(inputs, operand, len);
    if (update.expected) memcpy(inputs + len, update.expected, len);
    request->access.result = result;
    SelvedgeWork work = {.action = result ? SELVEDGE_FETCH : SELVEDGE_ATOMIC, .op = op, .type = type, .peer = route->peer,
                         .bytes = inputs, .len = update.expected ? 2 * len : len, .key = part->key, .address = address};
    LAUNCH(request, selvedge_post(fabric, &work, &request->work));
    return OMPI_SUCCESS;
}

static int fetch_and_op(const void *operand, void *result, ompi_datatype_t *type, int rank, ptrdiff_t place,
                        ompi_op_t *op, ompi_win_t *win) {
    return update_one(aim(win, rank, place, 1, type, NULL), operand, result, (struct update){op, type, NULL});
}

static int compare_and_swap(const void *operand, const void *expected, void *result, ompi_datatype_t *type, int rank,
                            ptrdiff_t place, ompi_win_t *win) {
    return update_one(aim(win, rank, place, 1, type, NULL), operand, result, (struct update){MPI_REPLACE, type, expected});
}

static int rget_accumulate(const void *origin, int count, ompi_datatype_t *type, void *result, int result_count,
                           ompi_datatype_t *result_type, int rank, ptrdiff_t place, int target_count,
                           ompi_datatype_t *target_type, ompi_op_t *op, ompi_win_t *win, ompi_request_t **handle) {
    struct access access = aim(win, rank, place, target_count, target_type, handle);
    struct update update = {op, ompi_datatype_get_single_predefined_type_from_args(target_type), NULL};
    struct typed given = op == MPI_NO_OP ? NOTHING : TYPED(origin, count, type);
    if (!update.element && bytes_in(access.target)) return MPI_ERR_TYPE;
    if (!handle && target_count == 1 && count == 1 && op != MPI_NO_OP && type == update.element && target_type == type &&
        (!result_count || (result_count == 1 && result_type == type)))
        return update_one(access, origin, result_count ? result : NULL, update);
    return START(start_whole(&access, given, result_count ? TYPED(result, result_count, result_type) : NOTHING, update), win);
}

static int get_accumulate(const void *origin, int count, ompi_datatype_t *type, void *result, int result_count,
                          ompi_datatype_t *result_type, int rank, ptrdiff_t place, int target_count,
                          ompi_datatype_t *target_type, ompi_op_t *op, ompi_win_t *win) {
    return rget_accumulate(origin, count, type, result, result_count, result_type, rank, place, target_count,
                           target_type, op, win, NULL);
}

static int raccumulate(const void *origin, int count, ompi_datatype_t *type, int rank, ptrdiff_t place, int target_count,
                       ompi_datatype_t *target_type, ompi_op_t *op, ompi_win_t *win, ompi_request_t **handle) {
    return rget_accumulate(origin, count, type, NULL, 0, MPI_BYTE, rank, place, target_count, target_type, op, win, handle);
}

static int accumulate(const void *origin, int count, ompi_datatype_t *type, int rank, ptrdiff_t place, int target_count,
                      ompi_datatype_t *target_type, ompi_op_t *op, ompi_win_t *win) {
    return raccumulate(origin, count, type, rank, place, target_count, target_type, op, win, NULL);
}

void offer_accesses(ompi_osc_base_module_t *module) {
    module->osc_put = put, module->osc_rput = rput, module->osc_get = get, module->osc_rget = rget;
    module->osc_accumulate = accumulate, module->osc_raccumulate = raccumulate;
    module->osc_get_accumulate = get_accumulate, module->osc_rget_accumulate = rget_accumulate;
    module->osc_fetch_and_op = fetch_and_op, module->osc_compare_and_swap = compare_and_swap;
}
