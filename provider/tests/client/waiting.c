/* Wait objects, threads and automatic progress. */
#include "client.h"

#include <poll.h>
#include <sys/epoll.h>
#include <sys/resource.h>
#include <unistd.h>

static const enum fi_threading levels[] = {FI_THREAD_SAFE, FI_THREAD_DOMAIN};

/* The pause lets the main thread fall asleep. If it has not, the case still passes. */
static void *send_later(void *unused) {
    usleep(30000);
    OK(fi_inject(a.ep, "x", 1, OTHER));
    return unused;
}

/* Leaves `b` with a receive posted, and a message about to come. */
static pthread_t expect_message(struct options options) {
    static char byte;
    open_pair(options);
    settle();
    OK(fi_recv(b.ep, &byte, 1, NULL, OTHER, CTX(1)));
    return start(send_later, NULL);
}

static void sleep_on(struct fid *object) {
    struct pollfd entry = {.events = POLLIN};
    OK(fi_control(object, FI_GETWAIT, &entry.fd));
    int status = fi_trywait(b.fabric, &object, 1);
    EQUAL(status == 0 ? poll(&entry, 1, PATIENCE_MS) : status == -FI_EAGAIN, 1);
}

CASE(a_blocking_read_ends_by_completion_signal_or_timeout) {
    for (size_t i = 0; i < COUNT(levels); i++) {
        pthread_t sender = expect_message((struct options){.wait = FI_WAIT_UNSPEC, .threading = levels[i]});
        struct fi_cq_tagged_entry entry;
        EQUAL(fi_cq_sread(b.cq, &entry, 1, NULL, PATIENCE_MS), 1);
        OK(pthread_join(sender, NULL));
        OK(fi_cq_signal(b.cq));
        EQUAL(fi_cq_sread(b.cq, &entry, 1, NULL, -1), -FI_EAGAIN);
        double before = now_ms();
        EQUAL(fi_cq_sread(b.cq, &entry, 1, NULL, 20), -FI_EAGAIN);
        TRUE(now_ms() - before >= 20);
    }
}

static void *signal_later(void *unused) {
    usleep(30000);
    OK(fi_cq_signal(b.cq));
    return unused;
}

CASE(a_signal_from_another_thread_ends_a_blocking_read) {
    for (size_t i = 0; i < COUNT(levels); i++) {
        open_pair((struct options){.wait = FI_WAIT_UNSPEC, .threading = levels[i]});
        pthread_t signaller = start(signal_later, NULL);
        EQUAL(fi_cq_sread(b.cq, &(struct fi_cq_tagged_entry){0}, 1, NULL, -1), -FI_EAGAIN);
        OK(pthread_join(signaller, NULL));
    }
}

CASE(a_descriptor_wakes_for_a_queue_or_a_counter_and_then_falls_quiet) {
    for (int i = 0; i < 4; i++) {
        struct options options = {.wait = FI_WAIT_FD, .counted = FI_RECV, .threading = FI_THREAD_DOMAIN};
        options.progress = i & 1 ? FI_PROGRESS_AUTO : FI_PROGRESS_MANUAL;
        pthread_t sender = expect_message(options);
        struct fid *object = i & 2 ? &b.counter->fid : &b.cq->fid;
        while (fi_cntr_read(b.counter) < 2) sleep_on(object);
        OK(pthread_join(sender, NULL));
        EQUAL(fi_trywait(b.fabric, (struct fid *[]){&b.cq->fid}, 1), -FI_EAGAIN);
        success(&b, CTX(1));
        struct pollfd entry = {.events = POLLIN};
        OK(fi_control(object, FI_GETWAIT, &entry.fd));
        UNTIL(fi_trywait(b.fabric, &object, 1) == 0 && poll(&entry, 1, 10) == 0);
    }
}

/* Three sets of the program's, each inside the next, as libfabric's tcp provider allows. */
struct nest { int sets[3]; };

static void watch(int set, int descriptor) {
    OK(epoll_ctl(set, EPOLL_CTL_ADD, descriptor, &(struct epoll_event){.events = EPOLLIN}));
}

static struct nest nest(struct fid **objects, size_t count) {
    struct nest nest;
    for (size_t i = 0; i < COUNT(nest.sets); i++) nest.sets[i] = epoll_create1(EPOLL_CLOEXEC);
    for (size_t i = 0; i < count; i++) {
        int descriptor;
        OK(fi_control(objects[i], FI_GETWAIT, &descriptor));
        watch(nest.sets[0], descriptor);
    }
    for (size_t i = 1; i < COUNT(nest.sets); i++) watch(nest.sets[i], nest.sets[i - 1]);
    return nest;
}

static bool is_ready(struct nest nest, int milliseconds) {
    return epoll_wait(nest.sets[2], &(struct epoll_event){0}, 1, milliseconds) == 1;
}

/* Arms the objects, and has a message to `b` wake the outermost set and each of them. */
static void wake_nested(struct fid **objects, size_t count) {
    struct nest sets = nest(objects, count);
    char byte;
    settle();
    OK(fi_recv(b.ep, &byte, 1, NULL, OTHER, CTX(1)));
    UNTIL(fi_trywait(b.fabric, objects, count) == 0 && !is_ready(sets, 10));
    OK(fi_inject(a.ep, "x", 1, OTHER));
    fi_cq_read(a.cq, NULL, 0);
    TRUE(is_ready(sets, PATIENCE_MS));
    for (size_t i = 0; i < count; i++) {
        struct pollfd entry = {.events = POLLIN};
        OK(fi_control(objects[i], FI_GETWAIT, &entry.fd));
        EQUAL(poll(&entry, 1, PATIENCE_MS), 1);
    }
    success(&b, CTX(1));
    for (size_t i = 0; i < COUNT(sets.sets); i++) OK(close(sets.sets[i]));
}

CASE(every_kind_of_descriptor_wakes_inside_three_sets_of_the_program) {
    open_pair((struct options){.wait = FI_WAIT_SET});
    wake_nested((struct fid *[]){&b.set->fid}, 1);
    open_pair((struct options){.wait = FI_WAIT_FD});
    wake_nested((struct fid *[]){&b.cq->fid, &b.counter->fid}, 2);
    struct fid *events = &b.eq->fid;
    struct nest sets = nest(&events, 1);
    OK(fi_trywait(b.fabric, &events, 1));
    TRUE(!is_ready(sets, 0));
    EQUAL(fi_eq_write(b.eq, FI_NOTIFY, "x", 1, 0), 1);
    TRUE(is_ready(sets, PATIENCE_MS));
    for (size_t i = 0; i < COUNT(sets.sets); i++) OK(close(sets.sets[i]));
}

CASE(hundreds_of_descriptors_of_one_domain_wake_inside_three_sets_of_the_program) {
    open_pair((struct options){.wait = FI_WAIT_FD});
    struct fid *objects[200];
    /* Each takes three descriptors, and one run has a hard limit of 128. */
    struct rlimit limit;
    OK(getrlimit(RLIMIT_NOFILE, &limit));
    size_t count = limit.rlim_max < 1000 ? 12 : COUNT(objects);
    for (size_t i = 0; i < count; i += 2) {
        struct fid_cq *queue;
        struct fid_cntr *counter;
        OK(fi_cq_open(b.domain, &(struct fi_cq_attr){.wait_obj = FI_WAIT_FD}, &queue, NULL));
        OK(fi_cntr_open(b.domain, &(struct fi_cntr_attr){.wait_obj = FI_WAIT_FD}, &counter, NULL));
        objects[i] = &queue->fid;
        objects[i + 1] = &counter->fid;
    }
    wake_nested(objects, count);
    for (size_t i = 0; i < count; i++) OK(fi_close(objects[i]));
}

static void *add_later(void *counter) {
    usleep(30000);
    OK(fi_cntr_add(counter, 1));
    return NULL;
}

CASE(a_descriptor_wakes_for_what_another_thread_did) {
    open_pair((struct options){.wait = FI_WAIT_FD});
    pthread_t adder = start(add_later, b.counter);
    while (fi_cntr_read(b.counter) == 0) sleep_on(&b.counter->fid);
    OK(pthread_join(adder, NULL));
}

CASE(a_condition_is_signalled_with_nobody_making_progress) {
    pthread_t sender = expect_message((struct options){.wait = FI_WAIT_MUTEX_COND, .threading = FI_THREAD_DOMAIN});
    struct fi_mutex_cond wait;
    struct fid *object = &b.cq->fid;
    OK(fi_control(object, FI_GETWAIT, &wait));
    OK(pthread_mutex_lock(wait.mutex));
    while (fi_cq_read(b.cq, &(struct fi_cq_tagged_entry){0}, 1) != 1)
        if (fi_trywait(b.fabric, &object, 1) == 0) OK(pthread_cond_wait(wait.cond, wait.mutex));
    OK(pthread_mutex_unlock(wait.mutex));
    OK(pthread_join(sender, NULL));
}

CASE(a_set_wakes_for_each_of_its_members) {
    pthread_t sender = expect_message((struct options){.wait = FI_WAIT_SET});
    OK(fi_wait(b.set, PATIENCE_MS));
    EQUAL(fi_cq_read(b.cq, &(struct fi_cq_tagged_entry){0}, 1), 1);
    OK(pthread_join(sender, NULL));
    EQUAL(fi_wait(b.set, 10), -FI_ETIMEDOUT);
    pthread_t adder = start(add_later, b.counter);
    OK(fi_wait(b.set, PATIENCE_MS));
    EQUAL(fi_cntr_read(b.counter), 1);
    OK(pthread_join(adder, NULL));
    EQUAL(fi_eq_write(b.eq, FI_NOTIFY, "x", 1, 0), 1);
    OK(fi_wait(b.set, 0));
    EQUAL(fi_close(&b.set->fid), -FI_EBUSY);
}

CASE(automatic_progress_serves_a_target_that_makes_no_call) {
    open_pair((struct options){.progress = FI_PROGRESS_AUTO, .wait = FI_WAIT_UNSPEC, .counted = FI_READ});
    uint64_t target = 42, got = 0;
    struct fid_mr *region = expose(&b, &target, 8, 1);
    OK(fi_read(a.ep, &got, 8, NULL, OTHER, 0, 1, NULL));
    OK(fi_cntr_wait(a.counter, 1, PATIENCE_MS));
    EQUAL(got, 42);
    OK(fi_close(&region->fid));
}

enum { THREADS = 4, ROUNDS = 200 };

static void *add_many(void *old) {
    static const uint64_t one = 1;
    for (int i = 0; i < ROUNDS; i++) {
        OK(fi_fetch_atomic(a.ep, &one, 1, NULL, (uint64_t *)old + i, NULL, OTHER, 0, 1, FI_UINT64, FI_SUM, NULL));
        EQUAL(fi_cq_sread(a.cq, &(struct fi_cq_tagged_entry){0}, 1, NULL, PATIENCE_MS), 1);
    }
    return NULL;
}

CASE(threads_share_one_endpoint_and_one_queue) {
    open_pair((struct options){.wait = FI_WAIT_UNSPEC, .counted = FI_REMOTE_READ});
    uint64_t target = 0, sum = 0, old[THREADS * ROUNDS];
    struct fid_mr *region = expose(&b, &target, 8, 1);
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++) threads[i] = start(add_many, old + i * ROUNDS);
    OK(fi_cntr_wait(b.counter, COUNT(old), PATIENCE_MS));
    for (int i = 0; i < THREADS; i++) OK(pthread_join(threads[i], NULL));
    for (size_t i = 0; i < COUNT(old); i++) sum += old[i];
    EQUAL(sum, COUNT(old) * (COUNT(old) - 1) / 2);
    OK(fi_close(&region->fid));
}
