/* The collectives component. It takes the blocking calls that a group does better, and passes the
 * rest to the module that Open MPI would have used. Every rank must choose alike, so a choice rests
 * only on what MPI makes equal on all. */
#include "common.h"

#include "ompi/mca/coll/coll.h"

/* A communicator gets its group at this call, so that short-lived ones pay for none. */
enum { CALLS_BEFORE_GROUP = 16 };
/* A group's broadcast or reduce waits for every rank, so it pays only from this many bytes on. */
enum { LEAST_ROOTED = 4096 };

/* A group takes 2.4 MiB of address space, so further communicators go without. */
enum { MOST_GROUPS = 64, MOST_SPOILT = 1024 };

#define EACH_CALL(DO)                                                                              \
    DO(barrier) DO(bcast) DO(reduce) DO(allreduce) DO(allgather) DO(alltoall) DO(reduce_scatter_block)

typedef struct {
    mca_coll_base_module_t super;
    uint64_t group;
    unsigned calls;
    bool is_one_host;
#define FIELDS(name)                                                                               \
    mca_coll_base_module_##name##_fn_t name;                                                       \
    mca_coll_base_module_t *name##_module;
    EACH_CALL(FIELDS)
} selvedge_coll_t;

#define PASS_ON(name, ...) self->name(__VA_ARGS__, self->name##_module)
#define SELF selvedge_coll_t *self = (selvedge_coll_t *)module

#define RUN(call, ...)                                                                             \
    ({                                                                                             \
        SelvedgeRequest work_;                                                                     \
        work_.on_end = NULL;                                                                       \
        OPAL_LIKELY(call(fabric, self->group, ##__VA_ARGS__, &work_) == SELVEDGE_DONE) || await(&work_) == SELVEDGE_DONE \
            ? OMPI_SUCCESS                                                                         \
            : error_of(&work_);                                                                    \
    })

static opal_mutex_t groups_lock = OPAL_MUTEX_STATIC_INIT;
static int open_groups;
/* The ids of groups that only some ranks could open. Their messages may still lie about. */
static uint32_t spoilt[MOST_SPOILT];
static int spoilt_count;

static bool may_open(uint32_t id) {
    OPAL_THREAD_LOCK(&groups_lock);
    bool may = open_groups < MOST_GROUPS && spoilt_count < MOST_SPOILT;
    for (int nth = 0; may && nth < spoilt_count; nth++) may = spoilt[nth] != id;
    OPAL_THREAD_UNLOCK(&groups_lock);
    return may;
}

static void spoil(uint32_t id) {
    OPAL_THREAD_LOCK(&groups_lock);
    if (spoilt_count < MOST_SPOILT) spoilt[spoilt_count++] = id;
    OPAL_THREAD_UNLOCK(&groups_lock);
}

/* Leaves each answer true only if it is so on every rank, and returns the first. */
static bool agree(selvedge_coll_t *self, ompi_communicator_t *comm, int *answers, int count) {
    return PASS_ON(allreduce, MPI_IN_PLACE, answers, count, MPI_INT, MPI_MIN, comm) == OMPI_SUCCESS && *answers;
}

static OUTLINED void open_group(selvedge_coll_t *self, ompi_communicator_t *comm) {
    uint32_t id = number_of(comm);
    int size = ompi_comm_size(comm), rank = 0;
    int answers[] = {may_open(id), !ompi_group_have_remote_peers(comm->c_local_group)};
    self->calls = CALLS_BEFORE_GROUP + 1;
    if (!agree(self, comm, answers, 2)) return;
    uint64_t group = 0, *members = malloc(size * sizeof *members);
    for (const struct route *route; members && rank < size && (route = route_to(comm, rank)); rank++)
        members[rank] = route->peer;
    int is_open = rank == size && selvedge_open_group(fabric, id, comm->c_my_rank, members, size, &group) == 0;
    free(members);
    /* If a limit refuses one rank its group, none uses it. */
    if (!agree(self, comm, &is_open, 1)) {
        if (group) selvedge_close_group(fabric, group);
        return spoil(id);
    }
    __atomic_add_fetch(&open_groups, 1, __ATOMIC_RELAXED);
    self->group = group, self->is_one_host = answers[1];
    /* A group that is closed before it has formed would fail, and leave its messages too. */
    RUN(selvedge_barrier);
}

/* A reduction of floats opens the group at once, so that its order is the same in every call. */
INLINED bool has_group(selvedge_coll_t *self, ompi_communicator_t *comm, int type) {
    if (OPAL_LIKELY(self->group)) return true;
    if (self->calls <= CALLS_BEFORE_GROUP && (self->calls++ == CALLS_BEFORE_GROUP || type >= SELVEDGE_F32))
        open_group(self, comm);
    return self->group;
}

/* Sets the library's numbers for a reduction, and says whether it has one. */
INLINED bool can_reduce(ompi_datatype_t *datatype, ompi_op_t *mpi_op, int *type, int *op) {
    *type = type_number(datatype), *op = op_number(mpi_op);
    return *type >= 0 && *op >= 0 && *op <= (*type < SELVEDGE_F32 ? SELVEDGE_OP_BIT_XOR : SELVEDGE_OP_PRODUCT);
}

/* Open MPI lets a program pass one buffer twice. */
INLINED const void *input_of(const void *input, const void *output) {
    return input == MPI_IN_PLACE || input == output ? NULL : input;
}

static int barrier(ompi_communicator_t *comm, mca_coll_base_module_t *module) {
    SELF;
    return has_group(self, comm, 0) ? RUN(selvedge_barrier) : PASS_ON(barrier, comm);
}

static int allreduce(const void *input, void *output, int count, ompi_datatype_t *datatype, ompi_op_t *mpi_op,
                     ompi_communicator_t *comm, mca_coll_base_module_t *module) {
    SELF;
    int type, op;
    if (OPAL_LIKELY(can_reduce(datatype, mpi_op, &type, &op) && has_group(self, comm, type)))
        return RUN(selvedge_allreduce, input_of(input, output), output, count, type, op);
    return PASS_ON(allreduce, input, output, count, datatype, mpi_op, comm);
}

static int reduce(const void *input, void *output, int count, ompi_datatype_t *datatype, ompi_op_t *mpi_op, int root,
                  ompi_communicator_t *comm, mca_coll_base_module_t *module) {
    SELF;
    int type, op;
    if (count * datatype->super.size < LEAST_ROOTED || !can_reduce(datatype, mpi_op, &type, &op) ||
        !has_group(self, comm, type) || !self->is_one_host)
        return PASS_ON(reduce, input, output, count, datatype, mpi_op, root, comm);
    if (root != comm->c_my_rank) output = NULL;
    return RUN(selvedge_reduce, input_of(input, output), output, count, type, op, root);
}

static int reduce_scatter_block(const void *input, void *output, int count, ompi_datatype_t *datatype,
                                ompi_op_t *mpi_op, ompi_communicator_t *comm, mca_coll_base_module_t *module) {
    SELF;
    int type, op;
    if (!can_reduce(datatype, mpi_op, &type, &op) || !has_group(self, comm, type) || !self->is_one_host)
        return PASS_ON(reduce_scatter_block, input, output, count, datatype, mpi_op, comm);
    if (input_of(input, output)) return RUN(selvedge_reduce_scatter, input, output, count, type, op);
    /* In place, MPI wants the result at the start, and programs expect the rest to stay. */
    size_t block = count * datatype->super.size;
    void *result = malloc(block + 1);
    int outcome = result ? RUN(selvedge_reduce_scatter, output, result, count, type, op) : OMPI_ERR_OUT_OF_RESOURCE;
    if (outcome == OMPI_SUCCESS && block) memcpy(output, result, block);
    free(result);
    return outcome;
}

/* The bytes of a buffer: its own, or else a packed copy. Types may differ between ranks. */
static char *flatten(struct typed data, bool is_read) {
    char *bytes = is_dense(data) ? start_of(data) : malloc(bytes_in(data));
    if (!is_dense(data) && bytes && is_read) pack(data, bytes);
    return bytes;
}

static void restore(struct typed data, char *bytes, bool is_written) {
    if (is_dense(data)) return;
    if (is_written) unpack(data, bytes, bytes_in(data));
    free(bytes);
}

static int bcast(void *buffer, int count, ompi_datatype_t *datatype, int root, ompi_communicator_t *comm,
                 mca_coll_base_module_t *module) {
    SELF;
    struct typed data = {buffer, count, datatype};
    if (bytes_in(data) < LEAST_ROOTED || !has_group(self, comm, 0) || !self->is_one_host)
        return PASS_ON(bcast, buffer, count, datatype, root, comm);
    char *bytes = flatten(data, root == comm->c_my_rank);
    int outcome = bytes ? RUN(selvedge_broadcast, bytes, bytes_in(data), SELVEDGE_U8, root) : OMPI_ERR_OUT_OF_RESOURCE;
    restore(data, bytes, outcome == OMPI_SUCCESS && root != comm->c_my_rank);
    return outcome;
}

/* An allgather or an all-to-all. `taken` has a block for each rank. */
INLINED int exchange(selvedge_coll_t *self, __typeof__(selvedge_allgather) call, struct typed given,
                     struct typed taken, size_t block, int rank) {
    bool is_in_place = given.buffer == MPI_IN_PLACE;
    char *input = is_in_place ? NULL : flatten(given, true), *output = flatten(taken, is_in_place);
    int outcome = OMPI_ERR_OUT_OF_RESOURCE;
    /* Open MPI lets an input lie in the output, and passes such ones itself. */
    bool is_inside = output && input >= output && input < output + bytes_in(taken);
    if (is_inside && call == selvedge_allgather) memmove(output + rank * block, input, block);
    if (!block || (output && (input || is_in_place)))
        outcome = RUN(call, is_inside ? NULL : input, output, block, SELVEDGE_U8);
    if (!is_in_place) restore(given, input, false);
    restore(taken, output, outcome == OMPI_SUCCESS);
    return outcome;
}

#define EXCHANGE(name, call, blocks_given)                                                         \
    static int name(const void *input, int given, ompi_datatype_t *given_type, void *output, int taken, \
                    ompi_datatype_t *taken_type, ompi_communicator_t *comm, mca_coll_base_module_t *module) { \
        SELF;                                                                                      \
        size_t size = ompi_comm_size(comm), block = taken * taken_type->super.size;                \
        if (!block || !has_group(self, comm, 0) || !self->is_one_host)                             \
            return PASS_ON(name, input, given, given_type, output, taken, taken_type, comm);       \
        return exchange(self, call, (struct typed){(void *)input, (blocks_given) * given, given_type}, \
                        (struct typed){output, size * taken, taken_type}, block, comm->c_my_rank); \
    }

EXCHANGE(allgather, selvedge_allgather, 1)
EXCHANGE(alltoall, selvedge_all_to_all, size)

static int enable(mca_coll_base_module_t *module, ompi_communicator_t *comm) {
    SELF;
#define KEEP(name)                                                                                 \
    if (!comm->c_coll->coll_##name) return OMPI_ERR_NOT_FOUND;                                     \
    self->name = comm->c_coll->coll_##name;                                                        \
    self->name##_module = comm->c_coll->coll_##name##_module;                                      \
    OBJ_RETAIN(self->name##_module);
    EACH_CALL(KEEP)
    return OMPI_SUCCESS;
}

static void construct(selvedge_coll_t *self) {
    memset((char *)self + sizeof self->super, 0, sizeof *self - sizeof self->super);
    self->super.coll_module_enable = enable;
#define OFFER(name) self->super.coll_##name = name;
    EACH_CALL(OFFER)
}

static void destruct(selvedge_coll_t *self) {
    if (self->group && fabric) selvedge_close_group(fabric, self->group);
    if (self->group) __atomic_sub_fetch(&open_groups, 1, __ATOMIC_RELAXED);
#define RELEASE(name)                                                                              \
    if (self->name##_module) OBJ_RELEASE(self->name##_module);
    EACH_CALL(RELEASE)
}

static OBJ_CLASS_INSTANCE(selvedge_coll_t, mca_coll_base_module_t, construct, destruct);

static int is_available(bool has_progress_threads, bool has_threads) {
    return (void)has_progress_threads, (void)has_threads, OMPI_SUCCESS;
}

static mca_coll_base_module_t *offer(ompi_communicator_t *comm, int *priority) {
    /* A script between `selvedge run` and the launcher may have chosen another. */
    if (!fabric && comm == MPI_COMM_WORLD && comm->c_my_rank == 0)
        say("this job does not run on Selvedge: something has set Open MPI's `pml` to another");
    if (!fabric || OMPI_COMM_IS_INTER(comm) || ompi_comm_size(comm) < 2) return NULL;
    *priority = 90;
    return (mca_coll_base_module_t *)OBJ_NEW(selvedge_coll_t);
}

EXPORTED mca_coll_base_component_t mca_coll_selvedge_component = {
#if OMPI_MAJOR_VERSION >= 5
    .collm_version = {MCA_COLL_BASE_VERSION_2_4_0, COMPONENT_HEAD},
#else
    .collm_version = {MCA_COLL_BASE_VERSION_2_0_0, COMPONENT_HEAD},
#endif
    .collm_init_query = is_available,
    .collm_comm_query = offer,
};
