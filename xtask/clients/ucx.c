/* UCX, through its UCP interface. UCX_TLS chooses the transports.
 *
 * With `--variant mapped` UCX allocates the region, and the initiator may
 * then touch it directly, with no check at the target. */
#include "bench.h"

#include <poll.h>
#include <stdio.h>
#include <ucp/api/ucp.h>

static ucp_context_h context;
static ucp_worker_h worker;
static ucp_ep_h peers[MAX_RANKS];
static uint64_t target_address;
static ucp_rkey_h target_key;
static int worker_fd;

const struct test fabric_tests[] = {{0}};

static void check(const char *call, ucs_status_t status) {
    if (status != UCS_OK) quit(EXIT_FAILURE, "%s: %s", call, ucs_status_string(status));
}

#define CHECK(call, ...) check(#call, call(__VA_ARGS__))

static void on_done(void *request, ucs_status_t status, void *user) {
    (void)user;
    check("an operation", status);
    pending--;
    ucp_request_free(request);
}

static void on_received(void *request, ucs_status_t status, const ucp_tag_recv_info_t *message,
                        void *user) {
    (void)message;
    on_done(request, status, user);
}

static const ucp_request_param_t ON_DONE = {
    .op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK,
    .cb.send = on_done,
};

/* A null request is an operation that completed at once. */
static void track(ucs_status_ptr_t request) {
    if (UCS_PTR_IS_ERR(request)) check("posting", UCS_PTR_STATUS(request));
    pending += request != NULL;
}

const char *fabric_version(void) {
    static char text[32];
    snprintf(text, sizeof text, "UCX %s", ucp_get_version_string());
    return text;
}

void fabric_init(void) {
    ucp_params_t params = {
        .field_mask = UCP_PARAM_FIELD_FEATURES,
        .features = UCP_FEATURE_TAG | (has(ONE_SIDED) ? UCP_FEATURE_RMA : 0) |
                    (has(ATOMIC) ? UCP_FEATURE_AMO64 : 0) | (has(SLEEPS) ? UCP_FEATURE_WAKEUP : 0),
    };
    CHECK(ucp_init, &params, NULL, &context);
    show_card(NULL, 0);
}

void fabric_connect(void) {
    ucp_worker_params_t params = {
        .field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
        .thread_mode = UCS_THREAD_MODE_SINGLE,
    };
    CHECK(ucp_worker_create, context, &params, &worker);
    if (has(SLEEPS)) CHECK(ucp_worker_get_efd, worker, &worker_fd);

    ucp_address_t *address;
    size_t size;
    CHECK(ucp_worker_get_address, worker, &address, &size);
    show_card(address, size);
    ucp_worker_release_address(worker, address);
    for (int peer = 0; peer < ranks; peer++) {
        if ((peer == 0) == (rank == 0)) continue;
        ucp_ep_params_t to = {
            .field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS,
            .address = card_of(peer),
        };
        CHECK(ucp_ep_create, worker, &to, &peers[peer]);
    }
}

bool poll_fabric(void) { return ucp_worker_progress(worker); }

void sleep_on_fabric(void) {
    if (ucp_worker_arm(worker) == UCS_OK)
        poll(&(struct pollfd){.fd = worker_fd, .events = POLLIN}, 1, 100);
}

void post_send(int peer, const void *bytes, size_t size, uint64_t tag) {
    track(ucp_tag_send_nbx(peers[peer], bytes, size, tag, &ON_DONE));
}

void post_receive(int peer, void *bytes, size_t size, uint64_t tag) {
    (void)peer;
    static const ucp_request_param_t params = {
        .op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK,
        .cb.recv = on_received,
    };
    track(ucp_tag_recv_nbx(worker, bytes, size, tag, ~options.ignore, &params));
}

void park_receive(void *bytes, size_t size, uint64_t tag) {
    post_receive(0, bytes, size, tag);
    pending--;
}

char *share_region(size_t size) {
    bool mapped = variant_is("mapped");
    ucp_mem_map_params_t params = {
        .field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH |
                      UCP_MEM_MAP_PARAM_FIELD_FLAGS,
        .length = size,
        .flags = mapped ? UCP_MEM_MAP_ALLOCATE : 0,
    };
    if (!mapped && posix_memalign(&params.address, 4096, size))
        quit(EXIT_FAILURE, "no memory for the region");
    ucp_mem_h region;
    ucp_mem_attr_t own = {.field_mask = UCP_MEM_ATTR_FIELD_ADDRESS};
    CHECK(ucp_mem_map, context, &params, &region);
    CHECK(ucp_mem_query, region, &own);
    show_card(&own.address, sizeof own.address);
    memcpy(&target_address, card_of(1), sizeof target_address);

    void *key;
    size_t key_size;
    CHECK(ucp_rkey_pack, context, region, &key, &key_size);
    show_card(key, key_size);
    ucp_rkey_buffer_release(key);
    if (rank == 0) CHECK(ucp_ep_rkey_unpack, peers[1], card_of(1), &target_key);
    return own.address;
}

void post_write(const void *bytes, size_t size) {
    track(ucp_put_nbx(peers[1], bytes, size, target_address, target_key, &ON_DONE));
}

void wait_writes(void) {
    track(ucp_ep_flush_nbx(peers[1], &ON_DONE));
    wait_all();
}

void post_read(void *bytes, size_t size) {
    track(ucp_get_nbx(peers[1], bytes, size, target_address, target_key, &ON_DONE));
}

void post_fetch_add(const uint64_t *addend, uint64_t *previous) {
    ucp_request_param_t params = ON_DONE;
    params.op_attr_mask |= UCP_OP_ATTR_FIELD_DATATYPE | UCP_OP_ATTR_FIELD_REPLY_BUFFER;
    params.datatype = ucp_dt_make_contig(sizeof *addend);
    params.reply_buffer = previous;
    track(ucp_atomic_op_nbx(peers[1], UCP_ATOMIC_OP_ADD, addend, 1, target_address, target_key,
                            &params));
}
