/* What the cases of the libfabric client share. Each case opens two nodes in this process, each
 * with a domain of its own, so that their traffic crosses a real transport. */
#pragma once
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

#include <pthread.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_collective.h>
#include <rdma/fi_trigger.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

#define API FI_VERSION(FI_MAJOR_VERSION, FI_MINOR_VERSION)
#define EQUAL(found, wanted) equal((long long)(found), (long long)(wanted), #found, __FILE__, __LINE__)
#define OK(call) EQUAL(call, 0)
#define TRUE(condition) EQUAL(!!(condition), 1)
#define COUNT(array) (sizeof(array) / sizeof(*(array)))
/* Contexts are only compared, so a number serves. */
#define CTX(number) ((void *)(uintptr_t)(number))
/* Long enough for a loaded machine under valgrind. No passing case waits this long. */
#define PATIENCE_MS 60000

/* Declares a case, which registers itself. */
#define CASE(name)                                                                      \
    static void name(void);                                                             \
    __attribute__((constructor)) static void add_##name(void) { add_case(#name, name); } \
    static void name(void)

/* Drives both nodes until the condition holds. */
#define UNTIL(condition)                                    \
    for (double begun = now_ms(); !(condition); progress()) \
    TRUE(now_ms() - begun < PATIENCE_MS)

/* How to open a node. All zeros is the usual. */
struct options {
    uint64_t caps;
    enum fi_threading threading;
    enum fi_progress progress;
    enum fi_cq_format format;
    enum fi_wait_obj wait;
    uint32_t addr_format;
    int mr_mode;
    /* Whether the endpoint is bound to `eq`, which makes its domain lock. */
    bool events;
    uint64_t bind_flags;
    /* The events that `counter` counts. */
    uint64_t counted;
    /* The source node, if the endpoint has a well-known name. */
    const char *name;
};

struct node {
    struct fi_info *info;
    struct fid_fabric *fabric;
    struct fid_domain *domain;
    struct fid_wait *set;
    struct fid_eq *eq;
    struct fid_av *av;
    struct fid_cq *cq;
    struct fid_cntr *counter;
    struct fid_ep *ep;
};

/* Each has the other at address 0, and itself at 1. */
extern struct node a, b;
enum { OTHER, SELF };

void add_case(const char *name, void (*run)(void));
void equal(long long found, long long wanted, const char *what, const char *file, int line);
double now_ms(void);
pthread_t start(void *(*body)(void *), void *argument);

struct fi_info *hints(void);
void open_node(struct node *node, struct options options);
void close_node(struct node *node);
/* The runner closes them after the case, and undoes its changes to the settings. */
void open_two(struct options of_a, struct options of_b);
void open_pair(struct options options);
fi_addr_t introduce(struct fid_ep *ep, struct fid_av *av);
struct fid_cntr *open_counter(struct node *node);
struct fid_mr *expose(struct node *node, void *start, size_t len, uint64_t key);

void progress(void);
/* The next completion, which must be a success with this context. */
struct fi_cq_tagged_entry success(struct node *node, void *context);
/* The next completion, which must be this failure. */
struct fi_cq_err_entry failure(struct node *node, void *context, int error);
/* Sends a message each way, so that all earlier traffic has arrived. Both queues must be empty. */
void settle(void);
