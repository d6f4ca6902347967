/* MPI's requests, for messages and for accesses. */
#ifndef SELVEDGE_OMPI_REQUEST_H
#define SELVEDGE_OMPI_REQUEST_H

#include "common.h"

#include "ompi/mca/pml/pml.h"

struct window;

struct request {
    ompi_request_t super;
    SelvedgeRequest work;
    /* The program until it frees the request, and each operation until it has ended. */
    volatile int32_t holders;
    struct request *next_spare;
    /* A packed copy of a buffer that has gaps, or null. */
    void *staging;
    /* Where a receive unpacks that to, or what a persistent request moves. It holds the type. */
    struct typed data;
    union {
        struct {
            int rank, tag;
            mca_pml_base_send_mode_t mode;
            bool is_send;
        } persistent;
        struct {
            struct window *window;
            int target;
            /* The request that this one is a part of, or null; and its own parts that are left. */
            struct request *whole;
            volatile int32_t parts;
            /* Where the completion's data goes, or null. */
            void *result;
            uint64_t inputs[2];
            /* The bytes that a whole moves. */
            size_t len;
        } access;
    };
};

extern struct request *spare_requests;

struct request *make_request(void);
void retire_request(struct request *request);
void free_spare_requests(void);

INLINED struct request *request_of(SelvedgeRequest *work) {
    return (struct request *)((char *)work - offsetof(struct request, work));
}

/* A request with one holder, or null. */
INLINED struct request *take_request(void) {
    struct request *request;
    if (OPAL_UNLIKELY(opal_using_threads() || !(request = spare_requests))) return make_request();
    spare_requests = request->next_spare;
    request->holders = 1;
    return request;
}

INLINED void hold(struct request *request) {
    if (OPAL_UNLIKELY(opal_using_threads())) __atomic_add_fetch(&request->holders, 1, __ATOMIC_RELAXED);
    else request->holders++;
}

/* A spare request is of the kind that a plain message needs, and is pending. */
INLINED void keep_spare(struct request *request) {
    request->super.req_complete = REQUEST_PENDING;
    request->next_spare = spare_requests;
    spare_requests = request;
}

INLINED void let_go(struct request *request) {
    if (OPAL_UNLIKELY(opal_using_threads())) {
        if (__atomic_sub_fetch(&request->holders, 1, __ATOMIC_ACQ_REL) == 0) retire_request(request);
        return;
    }
    if (--request->holders) return;
    ompi_request_t *super = &request->super;
    if (OPAL_UNLIKELY(request->data.type || super->req_type != OMPI_REQUEST_PML ||
                      super->req_f_to_c_index != MPI_UNDEFINED))
        return retire_request(request);
    ompi_communicator_t *comm = super->req_mpi_object.comm;
    keep_spare(request);
    OBJ_RELEASE(comm);
}

/* Has a request keep its buffer's type alive. */
INLINED void remember(struct request *request, struct typed data) {
    if (!request->data.type) OBJ_RETAIN(data.type);
    request->data = data;
}

/* Frees the packed copy, after unpacking `len` bytes of it. */
void unstage(struct request *request, size_t len);

#endif
