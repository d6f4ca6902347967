/* libfabric, on the one provider that --provider names, with a reliable datagram endpoint.
 *
 * Small messages are injected, except where the test is defined to wait for
 * their completions. Writes ask for delivery; with `--variant read-back` they
 * complete at the default level and a read follows each window. */
#include "bench.h"

#include <poll.h>
#include <rdma/fabric.h>
#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>
#include <stdio.h>

static struct fi_info *info;
static struct fid_fabric *fabric;
static struct fid_domain *domain;
static struct fid_av *table;
static struct fid_cq *queue;
static struct fid_ep *endpoint;
static fi_addr_t peers[MAX_RANKS];
static size_t inject_size;
static int queue_fd;
static bool read_back;
static struct region { uint64_t address, key; } target;

const struct test fabric_tests[] = {{0}};

static void check(const char *call, ssize_t result) {
    if (result >= 0) return;
    bool lacking = result == -FI_ENODATA || result == -FI_ENOSYS || result == -FI_EOPNOTSUPP;
    quit(lacking ? EXIT_UNSUPPORTED : EXIT_FAILURE, "%s: %s", call, fi_strerror(-result));
}

#define CHECK(call, ...) check(#call, call(__VA_ARGS__))

#define RETRY(call, ...)                                                  \
    do {                                                                  \
        ssize_t result;                                                   \
        while ((result = call(__VA_ARGS__)) == -FI_EAGAIN) poll_fabric(); \
        check(#call, result);                                             \
    } while (0)

#define POST(...)           \
    do {                    \
        pending++;          \
        RETRY(__VA_ARGS__); \
    } while (0)

const char *fabric_version(void) {
    static char text[32];
    snprintf(text, sizeof text, "libfabric %u.%u", FI_MAJOR(fi_version()), FI_MINOR(fi_version()));
    return text;
}

void fabric_init(void) {
    if (!*options.provider) quit(EXIT_FAILURE, "name a provider with --provider");
    struct fi_info *hints = fi_allocinfo();
    hints->caps = FI_TAGGED | (has(ATOMIC) ? FI_ATOMIC : has(ONE_SIDED) ? FI_RMA : 0);
    hints->ep_attr->type = FI_EP_RDM;
    hints->tx_attr->msg_order = hints->rx_attr->msg_order = FI_ORDER_SAS;
    hints->domain_attr->threading = FI_THREAD_DOMAIN;
    hints->domain_attr->data_progress = FI_PROGRESS_MANUAL;
    hints->domain_attr->mr_mode = FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
    hints->fabric_attr->prov_name = strdup(options.provider);
    bool on_ip = !strncmp(options.provider, "tcp", 3) || !strncmp(options.provider, "udp", 3);
    CHECK(fi_getinfo, FI_VERSION(FI_MAJOR_VERSION, FI_MINOR_VERSION), on_ip ? "127.0.0.1" : NULL,
          NULL, on_ip ? FI_SOURCE : 0, hints, &info);
    fi_freeinfo(hints);
    CHECK(fi_fabric, info->fabric_attr, &fabric, NULL);
    CHECK(fi_domain, fabric, info, &domain, NULL);
    inject_size = has(STREAMS) ? 0 : info->tx_attr->inject_size;
    read_back = variant_is("read-back");
    show_card(NULL, 0);
}

void fabric_connect(void) {
    struct fi_av_attr table_attr = {.type = FI_AV_TABLE, .count = ranks};
    struct fi_cq_attr queue_attr = {
        .format = FI_CQ_FORMAT_TAGGED,
        .wait_obj = has(SLEEPS) ? FI_WAIT_FD : FI_WAIT_NONE,
    };
    CHECK(fi_av_open, domain, &table_attr, &table, NULL);
    CHECK(fi_cq_open, domain, &queue_attr, &queue, NULL);
    if (has(SLEEPS)) CHECK(fi_control, &queue->fid, FI_GETWAIT, &queue_fd);
    CHECK(fi_endpoint, domain, info, &endpoint, NULL);
    CHECK(fi_ep_bind, endpoint, &table->fid, 0);
    CHECK(fi_ep_bind, endpoint, &queue->fid, FI_TRANSMIT | FI_RECV);
    CHECK(fi_enable, endpoint);

    char name[MAX_CARD];
    size_t size = sizeof name;
    CHECK(fi_getname, &endpoint->fid, name, &size);
    show_card(name, size);
    for (int peer = 0; peer < ranks; peer++) {
        if ((peer == 0) == (rank == 0)) continue;
        if (fi_av_insert(table, card_of(peer), 1, &peers[peer], 0, NULL) != 1)
            quit(EXIT_FAILURE, "fi_av_insert refused rank %d", peer);
    }
    /* Some providers drop a message from a sender that is not yet in the table. */
    show_card(NULL, 0);
}

/* Closing the endpoint removes its file in /dev/shm. */
void fabric_close(void) {
    struct fid_ep *closing = endpoint;
    endpoint = NULL;
    if (closing) fi_close(&closing->fid);
}

bool poll_fabric(void) {
    struct fi_cq_tagged_entry entries[MAX_WINDOW];
    ssize_t count = fi_cq_read(queue, entries, MAX_WINDOW);
    if (count == -FI_EAGAIN) return false;
    if (count == -FI_EAVAIL) {
        struct fi_cq_err_entry error = {0};
        CHECK(fi_cq_readerr, queue, &error, 0);
        quit(EXIT_FAILURE, "an operation failed: %s", fi_strerror(abs(error.err)));
    }
    check("fi_cq_read", count);
    pending -= count;
    return true;
}

void sleep_on_fabric(void) {
    struct fid *waited = &queue->fid;
    if (fi_trywait(fabric, &waited, 1) == FI_SUCCESS)
        poll(&(struct pollfd){.fd = queue_fd, .events = POLLIN}, 1, 100);
}

void post_send(int peer, const void *bytes, size_t size, uint64_t tag) {
    if (size <= inject_size) RETRY(fi_tinject, endpoint, bytes, size, peers[peer], tag);
    else POST(fi_tsend, endpoint, bytes, size, NULL, peers[peer], tag, NULL);
}

void park_receive(void *bytes, size_t size, uint64_t tag) {
    RETRY(fi_trecv, endpoint, bytes, size, NULL, FI_ADDR_UNSPEC, tag, options.ignore, NULL);
}

void post_receive(int peer, void *bytes, size_t size, uint64_t tag) {
    (void)peer;
    pending++;
    park_receive(bytes, size, tag);
}

char *share_region(size_t size) {
    void *bytes;
    struct fid_mr *region;
    if (posix_memalign(&bytes, 4096, size)) quit(EXIT_FAILURE, "no memory for the region");
    CHECK(fi_mr_reg, domain, bytes, size, FI_REMOTE_READ | FI_REMOTE_WRITE, 0, 1, 0, &region, NULL);
    bool by_address = info->domain_attr->mr_mode & FI_MR_VIRT_ADDR;
    struct region own = {by_address ? (uintptr_t)bytes : 0, fi_mr_key(region)};
    show_card(&own, sizeof own);
    memcpy(&target, card_of(1), sizeof target);
    return bytes;
}

void post_write(const void *bytes, size_t size) {
    struct fi_msg_rma write = {
        .msg_iov = &(struct iovec){(void *)bytes, size},
        .iov_count = 1,
        .addr = peers[1],
        .rma_iov = &(struct fi_rma_iov){target.address, size, target.key},
        .rma_iov_count = 1,
    };
    POST(fi_writemsg, endpoint, &write, FI_COMPLETION | (read_back ? 0 : FI_DELIVERY_COMPLETE));
}

void wait_writes(void) {
    char byte;
    if (read_back) post_read(&byte, 1);
    wait_all();
}

void post_read(void *bytes, size_t size) {
    POST(fi_read, endpoint, bytes, size, NULL, peers[1], target.address, target.key, NULL);
}

void post_fetch_add(const uint64_t *addend, uint64_t *previous) {
    POST(fi_fetch_atomic, endpoint, addend, 1, NULL, previous, NULL, peers[1], target.address,
         target.key, FI_UINT64, FI_SUM, NULL);
}
