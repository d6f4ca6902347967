/* The endpoint, the peers' addresses, and the check that this Open MPI is the one built for. */
#include "common.h"

#include "ompi/message/message.h"
#include "ompi/proc/proc.h"
#include "ompi/runtime/mpiruntime.h"
#include "ompi/win/win.h"
#if OMPI_MAJOR_VERSION >= 5
#include "opal/mca/pmix/pmix-internal.h"
#else
#include "opal/mca/pmix/pmix.h"
#endif

#define TEXT_OF(value) #value
#define TEXT(value) TEXT_OF(value)
#define BUILT_FOR                                                                                  \
    "Open MPI v" TEXT(OMPI_MAJOR_VERSION) "." TEXT(OMPI_MINOR_VERSION) "." TEXT(OMPI_RELEASE_VERSION)

SelvedgeEndpoint *fabric;
static const mca_base_component_t *publisher;

void say(const char *words) { fprintf(stderr, "selvedge:%d: %s\n", (int)getpid(), words); }

#define SAME_SIZE(type) (OBJ_CLASS(type)->cls_sizeof == sizeof(type))

/* Open MPI's structures change even in patch releases, and with its options. Its loader does not look. */
int check_build(void) {
    static bool has_said;
    char running[MPI_MAX_LIBRARY_VERSION_STRING] = "", words[2 * MPI_MAX_LIBRARY_VERSION_STRING];
    int len;
    PMPI_Get_library_version(running, &len);
    running[strcspn(running, ",")] = 0;
    size_t known = strlen(BUILT_FOR);
    if (strncmp(running, BUILT_FOR, known) == 0 && !(running[known] >= '0' && running[known] <= '9') &&
        SAME_SIZE(ompi_communicator_t) && SAME_SIZE(ompi_request_t) && SAME_SIZE(ompi_datatype_t) &&
        SAME_SIZE(ompi_proc_t) && SAME_SIZE(ompi_win_t) && SAME_SIZE(ompi_message_t) && SAME_SIZE(opal_mutex_t))
        return OMPI_SUCCESS;
    snprintf(words, sizeof words,
             "these components were built for one build of " BUILT_FOR ", and this is another, of %s: "
             "run `cargo xtask openmpi` with its mpicc",
             running);
    if (!has_said) say(words);
    has_said = true;
    return OMPI_ERR_NOT_AVAILABLE;
}

/* Ranks close once all have begun to finalize, and programs often leave a receive posted. */
bool is_ending(void) { return ompi_mpi_state >= OMPI_MPI_STATE_FINALIZE_PAST_COMM_SELF_DESTRUCT; }

static int progress(void) {
    if (OPAL_UNLIKELY(is_ending())) selvedge_expect_losses(fabric);
    int32_t ended = selvedge_progress(fabric);
    return ended > 0 ? ended : 0;
}

int open_fabric(const mca_base_component_t *pml, bool has_threads) {
    char address[SELVEDGE_ADDRESS_CHARS];
    int32_t code = selvedge_open(&(SelvedgeOptions){.threads = has_threads}, &fabric);
    if (code == 0) code = selvedge_address(fabric, address, sizeof address);
    if (code < 0) return refusal(code);
    int outcome;
    publisher = pml;
#if OMPI_MAJOR_VERSION >= 5
    OPAL_MODEX_SEND(outcome, PMIX_GLOBAL, publisher, address, sizeof address);
#else
    OPAL_MODEX_SEND(outcome, OPAL_PMIX_GLOBAL, publisher, address, sizeof address);
#endif
    if (outcome != OPAL_SUCCESS) {
        close_fabric();
        return outcome;
    }
    return opal_progress_register(progress);
}

void close_fabric(void) {
    opal_progress_unregister(progress);
    selvedge_close(fabric);
    fabric = NULL;
}

static uint64_t peer_of(ompi_proc_t *process) {
    void **known = &process->proc_endpoints[OMPI_PROC_ENDPOINT_TAG_PML];
    uint64_t peer = (uintptr_t)__atomic_load_n(known, __ATOMIC_RELAXED);
    char *address = NULL;
    size_t len = 0;
    int outcome;
    _Static_assert(sizeof *known >= sizeof peer, "a peer's handle is kept in a pointer");
    if (peer) return peer;
    OPAL_MODEX_RECV(outcome, publisher, &process->super.proc_name, (void **)&address, &len);
    if (outcome != OPAL_SUCCESS || len != SELVEDGE_ADDRESS_CHARS || !memchr(address, 0, len))
        say("a rank has given no address: start every part of the job under `selvedge run`");
    else if (selvedge_add_peer(fabric, address, &peer) < 0) say(selvedge_error());
    free(address);
    __atomic_store_n(known, (void *)(uintptr_t)peer, __ATOMIC_RELAXED);
    return peer;
}

const struct route *find_route(ompi_communicator_t *comm, int rank) {
    struct route *route = (struct route *)comm->c_pml_comm + rank;
    uint64_t peer = peer_of(ompi_comm_peer_lookup(comm, rank));
    route->context = (uint64_t)number_of(comm) << 32;
    __atomic_store_n(&route->peer, peer, __ATOMIC_RELEASE);
    return peer ? route : NULL;
}

static int class_of(int32_t code) {
    switch (code) {
    case SELVEDGE_TRUNCATED: return MPI_ERR_TRUNCATE;
    case SELVEDGE_UNKNOWN_KEY:
    case SELVEDGE_ACCESS_DENIED: return MPI_ERR_RMA_RANGE;
    case SELVEDGE_INVALID: return MPI_ERR_ARG;
    default: return MPI_ERR_OTHER;
    }
}

/* Its rank in `MPI_COMM_WORLD`, or -1. */
static int rank_of(uint64_t peer) {
    ompi_group_t *world = ompi_mpi_state == OMPI_MPI_STATE_INIT_COMPLETED ? MPI_COMM_WORLD->c_local_group : NULL;
    for (int rank = 0; world && peer && rank < ompi_group_size(world); rank++) {
        const ompi_proc_t *process = ompi_group_peer_lookup_existing(world, rank);
        if (process && (uintptr_t)process->proc_endpoints[OMPI_PROC_ENDPOINT_TAG_PML] == peer) return rank;
    }
    return -1;
}

int error_of(const SelvedgeRequest *work) {
    int32_t code = work->completion.status;
    /* MPI's own words for a truncation leave nothing out. */
    if (code == SELVEDGE_TRUNCATED || (code == SELVEDGE_PEER_LOST && is_ending())) return class_of(code);
    int rank = rank_of(work->completion.peer);
    if (rank < 0) say(selvedge_explain(fabric, work));
    else fprintf(stderr, "selvedge:%d: world rank %d: %s\n", (int)getpid(), rank, selvedge_explain(fabric, work));
    return class_of(code);
}

int refusal(int32_t code) {
    say(selvedge_error());
    return class_of(code);
}
