/* Runs every case, or those whose name contains the argument. */
#include "client.h"

#include <time.h>

struct node a, b;
static struct { const char *name; void (*run)(void); } cases[128];
static size_t case_count;

void add_case(const char *name, void (*run)(void)) {
    TRUE(case_count < COUNT(cases));
    cases[case_count].name = name;
    cases[case_count++].run = run;
}

void equal(long long found, long long wanted, const char *what, const char *file, int line) {
    if (found == wanted) return;
    fprintf(stderr, "%s:%d: %s is %lld, not %lld\n", file, line, what, found, wanted);
    exit(1);
}

double now_ms(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1e3 + time.tv_nsec / 1e6;
}

pthread_t start(void *(*body)(void *), void *argument) {
    pthread_t thread;
    OK(pthread_create(&thread, NULL, body, argument));
    return thread;
}

struct fi_info *hints(void) {
    struct fi_info *hints = fi_allocinfo();
    hints->fabric_attr->prov_name = strdup("selvedge");
    return hints;
}

void open_node(struct node *node, struct options options) {
    struct fi_info *wanted = hints();
    wanted->caps = options.caps;
    wanted->addr_format = options.addr_format;
    wanted->domain_attr->threading = options.threading;
    wanted->domain_attr->data_progress = options.progress;
    wanted->domain_attr->mr_mode = options.mr_mode;
    OK(fi_getinfo(API, options.name, NULL, FI_SOURCE, wanted, &node->info));
    fi_freeinfo(wanted);
    OK(strcmp(node->info->fabric_attr->prov_name, "selvedge"));
    OK(fi_fabric(node->info->fabric_attr, &node->fabric, NULL));
    OK(fi_domain(node->fabric, node->info, &node->domain, NULL));
    if (options.wait == FI_WAIT_SET)
        OK(fi_wait_open(node->fabric, &(struct fi_wait_attr){FI_WAIT_UNSPEC, 0}, &node->set));

    struct fi_eq_attr eq = {.flags = FI_WRITE, .wait_obj = options.wait, .wait_set = node->set};
    struct fi_cq_attr cq = {.size = 100, .wait_obj = options.wait, .wait_set = node->set};
    struct fi_cntr_attr counter = {.wait_obj = options.wait, .wait_set = node->set};
    cq.format = options.format ? options.format : FI_CQ_FORMAT_TAGGED;
    OK(fi_eq_open(node->fabric, &eq, &node->eq, NULL));
    struct fi_av_attr av = {.type = FI_AV_UNSPEC};
    OK(fi_av_open(node->domain, &av, &node->av, NULL));
    EQUAL(av.type, FI_AV_TABLE);
    OK(fi_cq_open(node->domain, &cq, &node->cq, NULL));
    OK(fi_cntr_open(node->domain, &counter, &node->counter, NULL));
    OK(fi_endpoint(node->domain, node->info, &node->ep, NULL));
    if (options.events) OK(fi_ep_bind(node->ep, &node->eq->fid, 0));
    OK(fi_ep_bind(node->ep, &node->av->fid, 0));
    OK(fi_ep_bind(node->ep, &node->cq->fid, FI_TRANSMIT | FI_RECV | options.bind_flags));
    OK(fi_ep_bind(node->ep, &node->counter->fid, options.counted));
    OK(fi_enable(node->ep));
}

void close_node(struct node *node) {
    if (!node->info) return;
    void *objects[] = {node->ep,     node->counter, node->cq,  node->av,
                       node->domain, node->eq,      node->set, node->fabric};
    for (size_t i = 0; i < COUNT(objects); i++)
        if (objects[i]) OK(fi_close(objects[i]));
    fi_freeinfo(node->info);
    *node = (struct node){0};
}

fi_addr_t introduce(struct fid_ep *ep, struct fid_av *av) {
    char name[FI_NAME_MAX];
    size_t len = sizeof name;
    fi_addr_t address;
    OK(fi_getname(&ep->fid, name, &len));
    EQUAL(fi_av_insert(av, name, 1, &address, 0, NULL), 1);
    return address;
}

void open_two(struct options of_a, struct options of_b) {
    close_node(&a);
    close_node(&b);
    open_node(&a, of_a);
    open_node(&b, of_b);
    EQUAL(introduce(b.ep, a.av), OTHER);
    EQUAL(introduce(a.ep, b.av), OTHER);
    EQUAL(introduce(a.ep, a.av), SELF);
    EQUAL(introduce(b.ep, b.av), SELF);
}

void open_pair(struct options options) { open_two(options, options); }

struct fid_cntr *open_counter(struct node *node) {
    struct fid_cntr *counter;
    OK(fi_cntr_open(node->domain, &(struct fi_cntr_attr){0}, &counter, NULL));
    return counter;
}

struct fid_mr *expose(struct node *node, void *start, size_t len, uint64_t key) {
    struct fid_mr *region;
    OK(fi_mr_reg(node->domain, start, len, FI_REMOTE_READ | FI_REMOTE_WRITE, 0, key, 0, &region, NULL));
    return region;
}

void progress(void) {
    if (a.cq) fi_cq_read(a.cq, NULL, 0);
    if (b.cq) fi_cq_read(b.cq, NULL, 0);
}

struct fi_cq_tagged_entry success(struct node *node, void *context) {
    struct fi_cq_tagged_entry entry;
    ssize_t read;
    UNTIL((read = fi_cq_read(node->cq, &entry, 1)) != -FI_EAGAIN);
    struct fi_cq_err_entry error = {0};
    if (read == -FI_EAVAIL && fi_cq_readerr(node->cq, &error, 0) == 1)
        fprintf(stderr, "%s\n", fi_cq_strerror(node->cq, error.prov_errno, error.err_data, NULL, 0));
    EQUAL(read, 1);
    EQUAL(entry.op_context, context);
    return entry;
}

struct fi_cq_err_entry failure(struct node *node, void *context, int error) {
    struct fi_cq_tagged_entry entry;
    /* A later libfabric has a longer entry, which the provider must not write here. */
    struct { struct fi_cq_err_entry entry; uint64_t after; } failed = {.after = 7};
    ssize_t read;
    UNTIL((read = fi_cq_read(node->cq, &entry, 1)) != -FI_EAGAIN);
    EQUAL(read, -FI_EAVAIL);
    EQUAL(fi_cq_readerr(node->cq, &failed.entry, 0), 1);
    EQUAL(failed.entry.err, error);
    EQUAL(failed.entry.op_context, context);
    EQUAL(failed.after, 7);
    return failed.entry;
}

void settle(void) {
    struct fi_msg_tagged message = {.addr = OTHER, .tag = UINT64_MAX, .context = &message};
    for (int turn = 0; turn < 2; turn++) {
        struct node *from = turn ? &b : &a, *to = turn ? &a : &b;
        OK(fi_trecvmsg(to->ep, &message, FI_COMPLETION));
        UNTIL(fi_tinject(from->ep, NULL, 0, OTHER, UINT64_MAX) != -FI_EAGAIN);
        success(to, &message);
    }
}

int main(int count, char **arguments) {
    size_t ran = 0;
    char transports[64];
    snprintf(transports, sizeof transports, "%s", getenv("FI_SELVEDGE_TRANSPORTS") ?: "");
    for (size_t i = 0; i < case_count; i++) {
        if (count > 1 && !strstr(cases[i].name, arguments[1])) continue;
        fprintf(stderr, "%s\n", cases[i].name);
        cases[i].run();
        close_node(&a);
        close_node(&b);
        setenv("FI_SELVEDGE_TRANSPORTS", transports, 1);
        unsetenv("FI_SELVEDGE_SPIN");
        unsetenv("FI_SELVEDGE_LINGER");
        ran++;
    }
    printf("%zu cases passed under libfabric %d.%d\n", ran, FI_MAJOR(fi_version()), FI_MINOR(fi_version()));
    return ran == 0;
}
