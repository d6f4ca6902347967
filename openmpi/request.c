#include "request.h"

struct request *spare_requests;
static opal_mutex_t spare_lock = OPAL_MUTEX_STATIC_INIT;

static int free_request(ompi_request_t **handle) {
    struct request *request = (struct request *)*handle;
    *handle = MPI_REQUEST_NULL;
    let_go(request);
    return OMPI_SUCCESS;
}

static int cancel_request(ompi_request_t *super, int flag) {
    struct request *request = (struct request *)super;
    (void)flag;
    if (super->req_type != OMPI_REQUEST_PML || REQUEST_COMPLETE(super) || !selvedge_cancel(fabric, &request->work))
        return OMPI_SUCCESS;
    /* A send's receiver decides. Programs ask at once how that went, so give it a moment to answer. */
    for (double began = PMPI_Wtime(); request->work.completion.status == SELVEDGE_PENDING;)
        if (opal_progress(), PMPI_Wtime() - began > 0.1) break;
    return OMPI_SUCCESS;
}

static void make_plain(ompi_request_t *super) {
    OMPI_REQUEST_INIT(super, false);
    super->req_type = OMPI_REQUEST_PML;
    super->req_state = OMPI_REQUEST_ACTIVE;
}

struct request *make_request(void) {
    OPAL_THREAD_LOCK(&spare_lock);
    struct request *request = spare_requests;
    if (request) spare_requests = request->next_spare;
    OPAL_THREAD_UNLOCK(&spare_lock);
    if (!request && (request = calloc(1, sizeof *request))) {
        OBJ_CONSTRUCT(&request->super, ompi_request_t);
        make_plain(&request->super);
        request->super.req_free = free_request;
        request->super.req_cancel = cancel_request;
    }
    if (request) request->holders = 1;
    return request;
}

void retire_request(struct request *request) {
    ompi_request_t *super = &request->super;
    if (request->data.type) OBJ_RELEASE(request->data.type);
    request->data.type = NULL;
    if (super->req_type == OMPI_REQUEST_PML) OBJ_RELEASE(super->req_mpi_object.comm);
    OMPI_REQUEST_FINI(super);
    make_plain(super);
    OPAL_THREAD_LOCK(&spare_lock);
    keep_spare(request);
    OPAL_THREAD_UNLOCK(&spare_lock);
}

void free_spare_requests(void) {
    for (struct request *request; (request = spare_requests); free(request)) {
        spare_requests = request->next_spare;
        OMPI_REQUEST_FINI(&request->super);
        OBJ_DESTRUCT(&request->super);
    }
}

void unstage(struct request *request, size_t len) {
    unpack(request->data, request->staging, len);
    free(request->staging);
    request->staging = NULL;
}
