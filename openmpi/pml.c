/* The point-to-point component.
 *
 * A message's tag is the communicator's number and then MPI's tag, and its data is the sender's
 * rank. A receive names its source by peer, so MPI's whole range of tags is free. */
#include "request.h"

#include "ompi/mca/pml/base/base.h"
#include "ompi/mca/pml/base/pml_base_bsend.h"
#include "ompi/message/message.h"
#include "ompi/proc/proc.h"


/* What a receive or a probe looks for. */
struct filter {
    uint64_t peer, tag, ignore;
};

/* Any tag leaves out the negative ones, which are Open MPI's own. False if the source has no address. */
INLINED bool make_filter(struct filter *filter, int source, int tag, ompi_communicator_t *comm) {
    filter->ignore = tag == MPI_ANY_TAG ? INT_MAX : 0;
    filter->tag = (uint64_t)number_of(comm) << 32 | (tag == MPI_ANY_TAG ? 0 : (uint32_t)tag);
    filter->peer = SELVEDGE_ANY;
    if (source == MPI_ANY_SOURCE) return true;
    const struct route *route = route_to(comm, source);
    return route && (filter->peer = route->peer, true);
}

INLINED void describe(ompi_status_public_t *status, const SelvedgeCompletion *message) {
    status->MPI_SOURCE = (int)message->data;
    status->MPI_TAG = (int32_t)message->tag;
    status->_ucount = message->len;
    status->_cancelled = false;
}

static OUTLINED void note_failure(struct request *request) {
    ompi_status_public_t *status = &request->super.req_status;
    status->_cancelled = request->work.completion.status == SELVEDGE_CANCELLED;
    status->MPI_ERROR = status->_cancelled ? MPI_SUCCESS : error_of(&request->work);
}

INLINED void note_end(struct request *request) {
    describe(&request->super.req_status, &request->work.completion);
    request->super.req_status.MPI_ERROR = MPI_SUCCESS;
    if (OPAL_UNLIKELY(request->work.completion.status < 0)) note_failure(request);
}

static void on_end(SelvedgeRequest *work) {
    struct request *request = request_of(work);
    note_end(request);
    ompi_request_complete(&request->super, true);
    let_go(request);
}

static void on_staged_send(SelvedgeRequest *work) {
    unstage(request_of(work), 0);
    on_end(work);
}

static void on_staged_receive(SelvedgeRequest *work) {
    bool has_bytes = work->completion.status == SELVEDGE_DONE || work->completion.status == SELVEDGE_TRUNCATED;
    unstage(request_of(work), has_bytes ? work->completion.len : 0);
    on_end(work);
}

static void on_buffered_send(SelvedgeRequest *work) {
    struct request *request = request_of(work);
    mca_pml_base_bsend_request_free(request->staging);
    request->staging = NULL;
    on_end(work);
}

INLINED struct request *request_on(ompi_communicator_t *comm) {
    struct request *request = take_request();
    if (OPAL_LIKELY(request)) {
        request->super.req_mpi_object.comm = comm;
        OBJ_RETAIN(comm);
    }
    return request;
}

/* Posts for a request, which ends by `ending` now or later. Another thread may do that at once. */
#define LAUNCH(request, ending, call)                                                              \
    do {                                                                                           \
        (request)->work.on_end = ending;                                                           \
        hold(request);                                                                             \
        if (PATIENTLY(call) != SELVEDGE_PENDING) (ending)(&(request)->work);                       \
    } while (0)

/* Hands a request to the program, unless starting it has failed. */
static int hand_over(int outcome, struct request *request, ompi_request_t **handle) {
    if (outcome == OMPI_SUCCESS) *handle = &request->super;
    else let_go(request);
    return outcome;
}

/* Sending */

static int start_send(struct request *request, struct typed data, int rank, int tag,
                      mca_pml_base_send_mode_t mode, ompi_communicator_t *comm) {
    const struct route *route = route_to(comm, rank);
    if (!route) return OMPI_ERR_UNREACH;
    SelvedgeWork work = {.action = SELVEDGE_SEND, .peer = route->peer, .bytes = start_of(data),
                         .len = bytes_in(data), .tag = route->context | (uint32_t)tag, .data = comm->c_my_rank,
                         .flags = mode == MCA_PML_BASE_SEND_SYNCHRONOUS ? SELVEDGE_MATCHED : 0};
    if (mode != MCA_PML_BASE_SEND_BUFFERED) {
        if (!is_dense(data)) {
            if (!(work.bytes = request->staging = malloc(work.len))) return OMPI_ERR_OUT_OF_RESOURCE;
            pack(data, work.bytes);
        }
        LAUNCH(request, request->staging ? on_staged_send : on_end, selvedge_post(fabric, &work, &request->work));
        return OMPI_SUCCESS;
    }
    /* The copy has a request of its own, and the program's has ended. */
    struct request *copy = request_on(comm);
    if (!copy) return OMPI_ERR_OUT_OF_RESOURCE;
    /* A try that fails makes progress, which may free the room. */
    for (int tries = 0; tries < 2 && work.len && !copy->staging; tries++)
        copy->staging = mca_pml_base_bsend_request_alloc_buf(work.len);
    if (work.len && !copy->staging) return hand_over(OMPI_ERR_BUFFER, copy, NULL);
    pack(data, work.bytes = copy->staging);
    LAUNCH(copy, work.len ? on_buffered_send : on_end, selvedge_post(fabric, &work, &copy->work));
    let_go(copy);
    request->super.req_status = ompi_status_empty;
    return ompi_request_complete(&request->super, true);
}

static OUTLINED int isend_any(const void *buffer, size_t count, ompi_datatype_t *type, int rank, int tag,
                              mca_pml_base_send_mode_t mode, ompi_communicator_t *comm, ompi_request_t **handle) {
    struct request *request = request_on(comm);
    if (!request) return OMPI_ERR_OUT_OF_RESOURCE;
    return hand_over(start_send(request, TYPED(buffer, count, type), rank, tag, mode, comm), request, handle);
}

/* The route of a send that can go as it is, or null. */
INLINED const struct route *plain_route(struct typed data, int rank, mca_pml_base_send_mode_t mode,
                                        ompi_communicator_t *comm) {
    const struct route *route = (const struct route *)comm->c_pml_comm + rank;
    bool is_plain = mode >= MCA_PML_BASE_SEND_READY && is_dense(data) && __atomic_load_n(&route->peer, __ATOMIC_ACQUIRE);
    return OPAL_LIKELY(is_plain) ? route : NULL;
}

INLINED int32_t send_plainly(const struct route *route, struct typed data, int tag, ompi_communicator_t *comm,
                             SelvedgeRequest *work) {
    return selvedge_send(fabric, route->peer, start_of(data), bytes_in(data), route->context | (uint32_t)tag,
                         comm->c_my_rank, work);
}

/* With one thread, the next spare request is only taken if the send does not end at once. */
static int isend(const void *buffer, size_t count, ompi_datatype_t *type, int rank, int tag,
                 mca_pml_base_send_mode_t mode, ompi_communicator_t *comm, ompi_request_t **handle) {
    struct typed data = TYPED(buffer, count, type);
    const struct route *route = plain_route(data, rank, mode, comm);
    if (OPAL_LIKELY(route && !opal_using_threads() && spare_requests)) {
        int32_t code = send_plainly(route, data, tag, comm, &spare_requests->work);
        if (OPAL_LIKELY(code == SELVEDGE_DONE)) return *handle = &ompi_request_empty, OMPI_SUCCESS;
        if (code == SELVEDGE_PENDING) {
            struct request *request = request_on(comm);
            request->work.on_end = on_end;
            hold(request);
            return *handle = &request->super, OMPI_SUCCESS;
        }
    }
    return isend_any(buffer, count, type, rank, tag, mode, comm, handle);
}

/* Waits for a request that the program never sees. */
static int finish(ompi_request_t *request, ompi_status_public_t *status) {
    ompi_request_wait_completion(request);
    int outcome = request->req_status.MPI_ERROR;
    if (status != MPI_STATUS_IGNORE) OMPI_COPY_STATUS(status, request->req_status, false);
    ompi_request_free(&request);
    return outcome;
}

static int send_now(const void *buffer, size_t count, ompi_datatype_t *type, int rank, int tag,
                    mca_pml_base_send_mode_t mode, ompi_communicator_t *comm) {
    struct typed data = TYPED(buffer, count, type);
    const struct route *route = plain_route(data, rank, mode, comm);
    if (OPAL_LIKELY(route)) {
        SelvedgeRequest work;
        work.on_end = NULL;
        int32_t code = send_plainly(route, data, tag, comm, &work);
        if (OPAL_LIKELY(code == SELVEDGE_DONE)) return OMPI_SUCCESS;
        if (code != SELVEDGE_TRY_AGAIN) return await(&work) < 0 ? error_of(&work) : OMPI_SUCCESS;
    }
    ompi_request_t *request;
    int outcome = isend_any(buffer, count, type, rank, tag, mode, comm, &request);
    return outcome == OMPI_SUCCESS ? finish(request, MPI_STATUS_IGNORE) : outcome;
}

/* Receiving */

/* `work` says which message to take. */
static int start_taking(struct request *request, struct typed data, SelvedgeWork work) {
    work.bytes = start_of(data), work.len = bytes_in(data);
    if (!is_dense(data)) {
        if (!(work.bytes = request->staging = malloc(work.len))) return OMPI_ERR_OUT_OF_RESOURCE;
        remember(request, data);
    }
    LAUNCH(request, request->staging ? on_staged_receive : on_end, selvedge_post(fabric, &work, &request->work));
    return OMPI_SUCCESS;
}

INLINED int32_t receive_plainly(struct filter filter, struct typed data, SelvedgeRequest *work) {
    return selvedge_receive(fabric, filter.peer, start_of(data), bytes_in(data), filter.tag, filter.ignore, work);
}

static OUTLINED int start_receive(struct request *request, struct typed data, int source, int tag,
                                  ompi_communicator_t *comm) {
    struct filter filter;
    if (!make_filter(&filter, source, tag, comm)) return OMPI_ERR_UNREACH;
    if (is_dense(data)) {
        LAUNCH(request, on_end, receive_plainly(filter, data, &request->work));
        return OMPI_SUCCESS;
    }
    SelvedgeWork work = {.action = SELVEDGE_RECEIVE, .peer = filter.peer, .tag = filter.tag, .ignore = filter.ignore};
    return start_taking(request, data, work);
}

static int irecv(void *buffer, size_t count, ompi_datatype_t *type, int source, int tag,
                 ompi_communicator_t *comm, ompi_request_t **handle) {
    struct typed data = TYPED(buffer, count, type);
    struct request *request = request_on(comm);
    struct filter filter;
    if (OPAL_UNLIKELY(!request)) return OMPI_ERR_OUT_OF_RESOURCE;
    if (OPAL_LIKELY(is_dense(data) && make_filter(&filter, source, tag, comm))) {
        request->work.on_end = on_end;
        request->holders = 2;
        *handle = &request->super;
        int32_t code = receive_plainly(filter, data, &request->work);
        if (OPAL_LIKELY(code == SELVEDGE_PENDING)) return OMPI_SUCCESS;
        request->holders = 1;
        if (code != SELVEDGE_TRY_AGAIN) {
            note_end(request);
            return ompi_request_complete(&request->super, false);
        }
    }
    return hand_over(start_receive(request, data, source, tag, comm), request, handle);
}

static int receive_now(void *buffer, size_t count, ompi_datatype_t *type, int source, int tag,
                       ompi_communicator_t *comm, ompi_status_public_t *status) {
    struct typed data = TYPED(buffer, count, type);
    struct filter filter;
    if (OPAL_LIKELY(is_dense(data) && make_filter(&filter, source, tag, comm))) {
        SelvedgeRequest work;
        work.on_end = NULL;
        PATIENTLY(receive_plainly(filter, data, &work));
        int32_t code = await(&work);
        if (status != MPI_STATUS_IGNORE) describe(status, &work.completion);
        return OPAL_LIKELY(code == SELVEDGE_DONE) ? OMPI_SUCCESS : error_of(&work);
    }
    ompi_request_t *request;
    int outcome = irecv(buffer, count, type, source, tag, comm, &request);
    return outcome == OMPI_SUCCESS ? finish(request, status) : outcome;
}

/* Probing */

/* With a `handle`, the message is set aside. */
static int improbe(int source, int tag, ompi_communicator_t *comm, int *has_found, ompi_message_t **handle,
                   ompi_status_public_t *status) {
    struct filter filter;
    SelvedgeCompletion found;
    uint64_t claim;
    if (!make_filter(&filter, source, tag, comm)) return OMPI_ERR_UNREACH;
    ompi_message_t *message = handle ? ompi_message_alloc() : NULL;
    if (handle && !message) return OMPI_ERR_OUT_OF_RESOURCE;
    int32_t code = selvedge_probe(fabric, filter.peer, filter.tag, filter.ignore, &found, handle ? &claim : NULL);
    if (!(*has_found = code > 0)) {
        if (handle) ompi_message_return(message), *handle = MPI_MESSAGE_NULL;
        opal_progress();
        return code < 0 ? refusal(code) : OMPI_SUCCESS;
    }
    if (status != MPI_STATUS_IGNORE) describe(status, &found);
    if (handle) {
        OBJ_RETAIN(comm);
        message->comm = comm, message->req_ptr = (void *)(uintptr_t)claim;
        message->peer = (int)found.data, message->count = found.len;
        *handle = message;
    }
    return OMPI_SUCCESS;
}

static int mprobe(int source, int tag, ompi_communicator_t *comm, ompi_message_t **handle,
                  ompi_status_public_t *status) {
    int has_found = false, outcome = OMPI_SUCCESS;
    while (!has_found && outcome == OMPI_SUCCESS) outcome = improbe(source, tag, comm, &has_found, handle, status);
    return outcome;
}

static int iprobe(int source, int tag, ompi_communicator_t *comm, int *has_found, ompi_status_public_t *status) {
    return improbe(source, tag, comm, has_found, NULL, status);
}

static int probe(int source, int tag, ompi_communicator_t *comm, ompi_status_public_t *status) {
    return mprobe(source, tag, comm, NULL, status);
}

static int imrecv(void *buffer, size_t count, ompi_datatype_t *type, ompi_message_t **message,
                  ompi_request_t **handle) {
    ompi_communicator_t *comm = (*message)->comm;
    struct request *request = request_on(comm);
    if (!request) return OMPI_ERR_OUT_OF_RESOURCE;
    SelvedgeWork work = {.action = SELVEDGE_RECEIVE_CLAIMED, .claim = (uintptr_t)(*message)->req_ptr};
    int outcome = start_taking(request, TYPED(buffer, count, type), work);
    if (outcome == OMPI_SUCCESS) {
        ompi_message_return(*message);
        *message = MPI_MESSAGE_NULL;
        OBJ_RELEASE(comm);
    }
    return hand_over(outcome, request, handle);
}

static int mrecv(void *buffer, size_t count, ompi_datatype_t *type, ompi_message_t **message,
                 ompi_status_public_t *status) {
    ompi_request_t *request;
    int outcome = imrecv(buffer, count, type, message, &request);
    return outcome == OMPI_SUCCESS ? finish(request, status) : outcome;
}

/* Persistent requests */

static int start(size_t count, ompi_request_t **requests) {
    for (size_t nth = 0; nth < count; nth++) {
        struct request *request = (struct request *)requests[nth];
        if (!request || request->super.req_type != OMPI_REQUEST_PML) continue;
        ompi_communicator_t *comm = request->super.req_mpi_object.comm;
        int rank = request->persistent.rank, tag = request->persistent.tag;
        request->super.req_state = OMPI_REQUEST_ACTIVE;
        request->super.req_complete = REQUEST_PENDING;
        int outcome = request->persistent.is_send
                          ? start_send(request, request->data, rank, tag, request->persistent.mode, comm)
                          : start_receive(request, request->data, rank, tag, comm);
        /* MPI_Startall drops what this returns, so the request has the error. */
        if (outcome != OMPI_SUCCESS) {
            request->super.req_status.MPI_ERROR = ompi_errcode_get_mpi_code(outcome);
            ompi_request_complete(&request->super, true);
        }
    }
    return OMPI_SUCCESS;
}

static int irecv_init(void *buffer, size_t count, ompi_datatype_t *type, int rank, int tag,
                      ompi_communicator_t *comm, ompi_request_t **handle) {
    struct request *request = request_on(comm);
    if (!request) return OMPI_ERR_OUT_OF_RESOURCE;
    OMPI_REQUEST_INIT(&request->super, true);
    request->super.req_start = start;
    request->super.req_status = ompi_status_empty;
    remember(request, TYPED(buffer, count, type));
    request->persistent.rank = rank, request->persistent.tag = tag, request->persistent.is_send = false;
    return hand_over(OMPI_SUCCESS, request, handle);
}

static int isend_init(const void *buffer, size_t count, ompi_datatype_t *type, int rank, int tag,
                      mca_pml_base_send_mode_t mode, ompi_communicator_t *comm, ompi_request_t **handle) {
    int outcome = irecv_init((void *)buffer, count, type, rank, tag, comm, handle);
    if (outcome != OMPI_SUCCESS) return outcome;
    struct request *request = (struct request *)*handle;
    request->persistent.mode = mode, request->persistent.is_send = true;
    return OMPI_SUCCESS;
}

/* The module */

static bool is_locked;

static int add_comm(ompi_communicator_t *comm) {
    if (opal_using_threads() && !is_locked) {
        say("a session asks for MPI_THREAD_MULTIPLE: the first MPI_Init_thread or session must ask for it too");
        return OMPI_ERR_NOT_SUPPORTED;
    }
    comm->c_pml_comm = calloc(comm->c_remote_group->grp_proc_count + 1, sizeof(struct route));
    return comm->c_pml_comm ? OMPI_SUCCESS : OMPI_ERR_OUT_OF_RESOURCE;
}

static void forget(SelvedgeRequest *work) { free(work); }

/* The next communicator with this number must not find the messages that nobody has received. */
static void drop_unreceived(ompi_communicator_t *comm) {
    SelvedgeWork work = {.action = SELVEDGE_RECEIVE_CLAIMED};
    SelvedgeCompletion found;
    SelvedgeRequest *request;
    while (selvedge_probe(fabric, SELVEDGE_ANY, (uint64_t)number_of(comm) << 32, UINT32_MAX, &found, &work.claim) > 0 &&
           (request = calloc(1, sizeof *request))) {
        request->on_end = forget;
        if (PATIENTLY(selvedge_post(fabric, &work, request)) != SELVEDGE_PENDING) free(request);
    }
}

static int del_comm(ompi_communicator_t *comm) {
    if (fabric && !is_ending()) drop_unreceived(comm);
    free(comm->c_pml_comm);
    comm->c_pml_comm = NULL;
    return OMPI_SUCCESS;
}

/* A peer is added at its first use. */
static int add_procs(ompi_proc_t **processes, size_t count) {
    return mca_pml_base_pml_check_selected("selvedge", processes, count);
}

static int del_procs(ompi_proc_t **processes, size_t count) {
    while (count--) processes[count]->proc_endpoints[OMPI_PROC_ENDPOINT_TAG_PML] = NULL;
    return OMPI_SUCCESS;
}

static int enable(bool is_enabled) { return (void)is_enabled, OMPI_SUCCESS; }

static int dump(ompi_communicator_t *comm, int verbose) { return (void)comm, (void)verbose, OMPI_SUCCESS; }

static mca_pml_base_module_t module = {
    .pml_add_procs = add_procs,   .pml_del_procs = del_procs, .pml_enable = enable,
    .pml_add_comm = add_comm,     .pml_del_comm = del_comm,   .pml_dump = dump,
    .pml_irecv_init = irecv_init, .pml_irecv = irecv,         .pml_recv = receive_now,
    .pml_isend_init = isend_init, .pml_isend = isend,         .pml_send = send_now,
    .pml_iprobe = iprobe,         .pml_probe = probe,         .pml_start = start,
    .pml_improbe = improbe,       .pml_mprobe = mprobe,       .pml_imrecv = imrecv,
    .pml_mrecv = mrecv,           .pml_max_tag = INT_MAX,     .pml_max_contextid = INT_MAX,
#if OMPI_MAJOR_VERSION >= 5
    .pml_flags = MCA_PML_BASE_FLAG_SUPPORTS_EXT_CID,
#endif
};

extern mca_pml_base_component_t mca_pml_selvedge_component;

static mca_pml_base_module_t *open_module(int *priority, bool has_progress_threads, bool has_threads) {
    *priority = 90;
    is_locked = has_threads || has_progress_threads || opal_using_threads();
    return open_fabric(&mca_pml_selvedge_component.pmlm_version, is_locked) == OMPI_SUCCESS ? &module : NULL;
}

static int close_module(void) {
    close_fabric();
    free_spare_requests();
    return OMPI_SUCCESS;
}

EXPORTED mca_pml_base_component_t mca_pml_selvedge_component = {
#if OMPI_MAJOR_VERSION >= 5
    .pmlm_version = {MCA_PML_BASE_VERSION_2_1_0, COMPONENT_HEAD},
#else
    .pmlm_version = {MCA_PML_BASE_VERSION_2_0_0, COMPONENT_HEAD},
#endif
    .pmlm_init = open_module,
    .pmlm_finalize = close_module,
};
