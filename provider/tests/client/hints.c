/* What `fi_getinfo` answers. */
#include "client.h"

#include <netinet/in.h>
#include <sys/resource.h>

/* Frees the hints. */
static struct fi_info *answer(const char *node, struct fi_info *wanted) {
    struct fi_info *info = NULL;
    int status = fi_getinfo(API, node, NULL, 0, wanted, &info);
    EQUAL(status, info ? 0 : -FI_ENODATA);
    fi_freeinfo(wanted);
    return info;
}

static bool is_met(struct fi_info *wanted) {
    struct fi_info *info = answer(NULL, wanted);
    fi_freeinfo(info);
    return info != NULL;
}

CASE(hints_that_cannot_be_met_get_no_answer) {
    struct fi_info *wanted;
#define REFUSED(change) (wanted = hints(), wanted->change, TRUE(!is_met(wanted)))
    REFUSED(ep_attr->type = FI_EP_MSG);
    REFUSED(ep_attr->type = FI_EP_DGRAM);
    REFUSED(ep_attr->protocol = FI_PROTO_RXM);
    REFUSED(ep_attr->tx_ctx_cnt = FI_SHARED_CONTEXT);
    REFUSED(caps = FI_HMEM);
    REFUSED(caps = FI_MULTICAST);
    REFUSED(addr_format = FI_SOCKADDR_IB);
    REFUSED(tx_attr->msg_order = FI_ORDER_WAS);
    REFUSED(tx_attr->op_flags = FI_COMMIT_COMPLETE);
    REFUSED(tx_attr->inject_size = 1 << 20);
    REFUSED(domain_attr->name = strdup("other"));
    open_node(&a, (struct options){.threading = FI_THREAD_COMPLETION});
    EQUAL(a.info->domain_attr->threading, FI_THREAD_COMPLETION);
    TRUE(is_met(fi_dupinfo(a.info)));
}

CASE(the_protocol_is_the_providers_own) {
    struct fi_info *info = answer(NULL, hints());
    EQUAL(info->ep_attr->protocol >> 31, 1);
    TRUE(is_met(info));
}

CASE(shared_memory_alone_does_not_claim_other_hosts) {
    for (int network = 0; network < 2; network++) {
        setenv("FI_SELVEDGE_TRANSPORTS", network ? "shm,tcp" : "shm", 1);
        struct fi_info *info = answer(NULL, hints()), *wanted = hints();
        uint64_t reach = FI_LOCAL_COMM | FI_REMOTE_COMM, offered = network ? reach : FI_LOCAL_COMM;
        EQUAL(info->caps & reach, offered);
        EQUAL(info->domain_attr->caps & reach, offered);
        fi_freeinfo(info);
        wanted->caps = FI_MSG | FI_REMOTE_COMM;
        EQUAL(is_met(wanted), network);
    }
}

static void expect_destination(const char *node, struct fi_info *wanted, uint32_t format) {
    wanted->addr_format = FI_SOCKADDR;
    struct fi_info *info = answer(node, wanted);
    TRUE(info);
    EQUAL(info->addr_format, format);
    struct sockaddr_in *v4 = info->dest_addr;
    struct sockaddr_in6 *v6 = info->dest_addr;
    if (format == FI_SOCKADDR_IN) TRUE(ntohl(v4->sin_addr.s_addr) == INADDR_LOOPBACK && ntohs(v4->sin_port) == 7471);
    else TRUE(IN6_IS_ADDR_LOOPBACK(&v6->sin6_addr) && ntohs(v6->sin6_port) == 7471);
    fi_freeinfo(info);
}

CASE(a_generic_socket_address_takes_the_family_of_what_is_given) {
    expect_destination("[::1]:7471", hints(), FI_SOCKADDR_IN6);
    struct fi_info *wanted = hints();
    struct sockaddr_in6 given = {.sin6_family = AF_INET6, .sin6_port = htons(7471), .sin6_addr = in6addr_loopback};
    wanted->dest_addr = memcpy(malloc(sizeof given), &given, wanted->dest_addrlen = sizeof given);
    expect_destination(NULL, wanted, FI_SOCKADDR_IN6);
}

CASE(a_node_may_be_in_libfabrics_own_notation) {
    expect_destination("fi_sockaddr_in://127.0.0.1:7471", hints(), FI_SOCKADDR_IN);
    expect_destination("fi_sockaddr_in6://[::1]:7471", hints(), FI_SOCKADDR_IN6);
    expect_destination("fi_sockaddr://127.0.0.1:7471?qos=3", hints(), FI_SOCKADDR_IN);
    TRUE(!answer("fi_sockaddr_in://[::1]:7471", hints()));
}

static void expect_open(struct fi_info *wanted, struct node *node) {
    struct fi_info *info = answer(NULL, wanted);
    TRUE(info->domain_attr->domain == node->domain && info->fabric_attr->fabric == node->fabric);
    fi_freeinfo(info);
}

CASE(the_answer_names_the_oldest_open_domain_and_fabric) {
    open_pair((struct options){0});
    expect_open(hints(), &a);
    struct fi_info *wanted = hints();
    wanted->domain_attr->domain = b.domain, wanted->fabric_attr->fabric = b.fabric;
    expect_open(wanted, &b);
    close_node(&a);
    expect_open(hints(), &b);
    close_node(&b);
    expect_open(hints(), &b);
}

CASE(what_is_offered_under_a_memory_limit_can_be_opened) {
    int resources[] = {RLIMIT_AS, RLIMIT_DATA};
    for (size_t i = 0; i < COUNT(resources); i++) {
        struct rlimit before;
        OK(getrlimit(resources[i], &before));
        rlim_t limit = before.rlim_cur < 4ul << 30 ? before.rlim_cur : 4ul << 30;
        OK(setrlimit(resources[i], &(struct rlimit){limit, before.rlim_max}));
        open_pair((struct options){0});
        settle();
        size_t offered = a.info->domain_attr->cntr_cnt, opened = 1;
        struct fid_cntr **counters = calloc(offered, sizeof *counters);
        for (; opened < offered; opened++) counters[opened] = open_counter(&a);
        while (--opened) OK(fi_close(&counters[opened]->fid));
        free(counters);
        OK(setrlimit(resources[i], &before));
    }
}

CASE(a_pool_that_was_set_keeps_its_size_under_a_memory_limit) {
    struct rlimit before;
    OK(getrlimit(RLIMIT_AS, &before));
    OK(setrlimit(RLIMIT_AS, &(struct rlimit){before.rlim_cur < 4ul << 30 ? before.rlim_cur : 4ul << 30, before.rlim_max}));
    setenv("FI_SELVEDGE_COUNTERS", "70000", 1);
    open_node(&a, (struct options){0});
    unsetenv("FI_SELVEDGE_COUNTERS");
    OK(setrlimit(RLIMIT_AS, &before));
    EQUAL(a.info->domain_attr->cntr_cnt, 70000);
    static struct fid_cntr *counters[70000 - 1];
    for (size_t i = 0; i < COUNT(counters); i++) counters[i] = open_counter(&a);
    for (size_t i = 0; i < COUNT(counters); i++) OK(fi_close(&counters[i]->fid));
}
