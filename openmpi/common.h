/* What the three components share. They are one library under three names, and use one endpoint. */
#ifndef SELVEDGE_OMPI_COMMON_H
#define SELVEDGE_OMPI_COMMON_H

#include "ompi_config.h"

#include "ompi/communicator/communicator.h"
#include "ompi/datatype/ompi_datatype.h"
#include "ompi/request/request.h"
#include "opal/runtime/opal_progress.h"

#include <selvedge.h>

/* Open MPI 4.1 installs this type's header without one that it includes. */
typedef struct ompi_op_t ompi_op_t;

#define EXPORTED __attribute__((visibility("default")))
#define OUTLINED __attribute__((noinline))
#define INLINED static inline __attribute__((always_inline))

/* The fields that every component starts with. */
#define COMPONENT_HEAD                                                                             \
    .mca_component_name = "selvedge", .mca_component_major_version = OMPI_MAJOR_VERSION,           \
    .mca_component_minor_version = OMPI_MINOR_VERSION,                                             \
    .mca_component_release_version = OMPI_RELEASE_VERSION, .mca_open_component = check_build

/* fabric.c */

/* Null unless the PML is in use. */
extern SelvedgeEndpoint *fabric;

void say(const char *words);
int check_build(void);
int open_fabric(const mca_base_component_t *pml, bool has_threads);
void close_fabric(void);
bool is_ending(void);

/* Says why a request has failed, and returns MPI's class for that. */
int error_of(const SelvedgeRequest *work);
/* The same, for a call that has returned a negative `code`. */
int refusal(int32_t code);

/* How one communicator reaches one rank. The peer is zero until it is first needed. */
struct route {
    uint64_t peer;
    /* The communicator's number, in the upper half. */
    uint64_t context;
};

const struct route *find_route(ompi_communicator_t *comm, int rank);

/* Null if the rank's address cannot be had. */
INLINED const struct route *route_to(ompi_communicator_t *comm, int rank) {
    const struct route *route = (const struct route *)comm->c_pml_comm + rank;
    return OPAL_LIKELY(__atomic_load_n(&route->peer, __ATOMIC_ACQUIRE)) ? route : find_route(comm, rank);
}

/* It is the same on all of the communicator's ranks. */
INLINED uint32_t number_of(const ompi_communicator_t *comm) {
#if OMPI_MAJOR_VERSION >= 5
    if (OPAL_LIKELY(OMPI_COMM_IS_GLOBAL_INDEX(comm))) return comm->c_index;
    /* One made from a group has another index on each rank, but PMIx has counted it. An
     * intercommunicator may take a part of the id of its leaders' communicator. */
    return 1u << 31 | (uint32_t)comm->c_contextid.cid_base << 1 | (comm->c_contextid.cid_sub.u64 != 0);
#else
    return comm->c_contextid;
#endif
}

/* One turn of a blocking call. The rest of Open MPI gets a turn now and then. */
INLINED void take_turn(unsigned *turns) {
    if (OPAL_UNLIKELY(++*turns % 32 == 0)) opal_progress();
    else selvedge_progress(fabric);
}

/* Waits for a request that has no `on_end`, and returns its status. */
INLINED int32_t await(SelvedgeRequest *work) {
    int32_t status;
    for (unsigned turns = 0;; take_turn(&turns)) {
        status = __atomic_load_n(&work->completion.status, __ATOMIC_ACQUIRE);
        if (status != SELVEDGE_PENDING) return status;
    }
}

/* Makes a call until a pool has room for it. The library names a limit that stays reached. */
#define PATIENTLY(call)                                                                            \
    ({                                                                                             \
        int32_t code_;                                                                             \
        while (OPAL_UNLIKELY((code_ = (call)) == SELVEDGE_TRY_AGAIN)) opal_progress();             \
        code_;                                                                                     \
    })

/* types.c */

/* A program's buffer. */
struct typed {
    void *buffer;
    size_t count;
    ompi_datatype_t *type;
};

#define TYPED(buffer, count, type) ((struct typed){(void *)(buffer), count, type})

INLINED size_t bytes_in(struct typed it) { return it.count * it.type->super.size; }

INLINED bool is_dense(struct typed it) {
    uint32_t flags = it.type->super.flags;
    return OPAL_LIKELY(flags & OPAL_DATATYPE_FLAG_NO_GAPS && flags & OPAL_DATATYPE_FLAG_CONTIGUOUS) ||
           (flags & OPAL_DATATYPE_FLAG_CONTIGUOUS && it.count == 1) || !bytes_in(it);
}

/* Where the bytes of a dense buffer start. */
INLINED char *start_of(struct typed it) { return (char *)it.buffer + it.type->super.true_lb; }

void pack(struct typed from, void *bytes);
void unpack(struct typed to, const void *bytes, size_t len);

/* The library's numbers for a predefined type and for an operation, or -1. */
int type_number(const ompi_datatype_t *type);
int op_number(const ompi_op_t *op);

#endif
