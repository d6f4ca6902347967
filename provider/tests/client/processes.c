/* Living in someone else's process: its threads, signals, forks, cores and limits. */
#include "client.h"

#include <signal.h>
#include <stdatomic.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

static atomic_bool is_done;
static atomic_int rounds;

static void *make_control_calls(void *unused) {
    static char bytes[8];
    for (; !is_done; rounds++) {
        fi_addr_t added[64];
        EQUAL(fi_av_insertsym(a.av, "127.0.0.1", 1, "7000", COUNT(added), added, 0, NULL), COUNT(added));
        struct fid_mr *region = expose(&a, bytes, sizeof bytes, 9);
        struct fid_cntr *counter = open_counter(&a);
        OK(fi_av_remove(a.av, added, COUNT(added), 0));
        OK(fi_close(&region->fid));
        OK(fi_close(&counter->fid));
        /* Every other pause lets data calls go back to taking no lock. */
        if (rounds % 2) usleep(100);
    }
    return unused;
}

CASE(control_calls_may_overlap_data_calls_at_the_domain_level) {
    open_pair((struct options){.threading = FI_THREAD_DOMAIN});
    uint64_t target = 0, one = 1, added = 0;
    struct fid_mr *region = expose(&b, &target, 8, 1);
    is_done = false;
    pthread_t controller = start(make_control_calls, NULL);
    for (; rounds < 200; added++) {
        OK(fi_atomic(a.ep, &one, 1, NULL, OTHER, 0, 1, FI_UINT64, FI_SUM, NULL));
        success(&a, NULL);
    }
    is_done = true;
    OK(pthread_join(controller, NULL));
    EQUAL(target, added);
    OK(fi_close(&region->fid));
}

static void ignore(int number) { (void)number; }

/* A signal that comes before the wait has begun cannot end it, so they keep coming. */
static void *interrupt(void *thread) {
    while (!is_done) usleep(20000), OK(pthread_kill(*(pthread_t *)thread, SIGUSR1));
    return NULL;
}

CASE(a_handled_signal_ends_every_blocking_call) {
    OK(sigaction(SIGUSR1, &(struct sigaction){.sa_handler = ignore, .sa_flags = SA_RESTART}, NULL));
    /* A wait that never gets to sleep must end too. */
    for (int spins = 0; spins < 2; spins++) {
        if (spins) setenv("FI_SELVEDGE_SPIN", "100s", 1);
        open_two((struct options){.wait = FI_WAIT_UNSPEC, .events = spins}, (struct options){.wait = FI_WAIT_SET});
        is_done = false;
        pthread_t self = pthread_self(), interrupter = start(interrupt, &self);
        struct fi_cq_tagged_entry entry;
        double before = now_ms();
        EQUAL(fi_cq_sread(a.cq, &entry, 1, NULL, PATIENCE_MS), -FI_EAGAIN);
        TRUE(now_ms() - before < PATIENCE_MS);
        EQUAL(fi_eq_sread(a.eq, &(uint32_t){0}, &entry, sizeof entry, PATIENCE_MS, 0), -FI_EAGAIN);
        TRUE(now_ms() - before < PATIENCE_MS);
        EQUAL(fi_cntr_wait(a.counter, 1, PATIENCE_MS), -FI_EINTR);
        EQUAL(fi_wait(b.set, PATIENCE_MS), -FI_EINTR);
        is_done = true;
        OK(pthread_join(interrupter, NULL));
        sigset_t mask;
        OK(pthread_sigmask(SIG_BLOCK, NULL, &mask));
        TRUE(!sigismember(&mask, SIGUSR1));
    }
}

CASE(the_providers_threads_take_no_signal) {
    open_pair((struct options){.progress = FI_PROGRESS_AUTO, .wait = FI_WAIT_MUTEX_COND});
    sigset_t wanted;
    sigemptyset(&wanted), sigaddset(&wanted, SIGUSR2);
    OK(pthread_sigmask(SIG_BLOCK, &wanted, NULL));
    OK(kill(getpid(), SIGUSR2));
    usleep(30000);
    EQUAL(sigtimedwait(&wanted, NULL, &(struct timespec){PATIENCE_MS / 1000, 0}), SIGUSR2);
    OK(pthread_sigmask(SIG_UNBLOCK, &wanted, NULL));
}

static void use_and_close_what_was_inherited(void) {
    struct fi_cq_tagged_entry entry;
    EQUAL(fi_inject(a.ep, "x", 1, OTHER), -FI_EOPBADSTATE);
    EQUAL(fi_recv(a.ep, &entry, 1, NULL, OTHER, NULL), -FI_EOPBADSTATE);
    EQUAL(fi_write(a.ep, "x", 1, NULL, OTHER, 0, 1, NULL), -FI_EOPBADSTATE);
    EQUAL(fi_cq_read(a.cq, &entry, 1), -FI_EOPBADSTATE);
    EQUAL(fi_cq_sread(a.cq, &entry, 1, NULL, -1), -FI_EOPBADSTATE);
    EQUAL(fi_cntr_wait(a.counter, 1, -1), -FI_EOPBADSTATE);
    EQUAL(fi_eq_sread(a.eq, &(uint32_t){0}, &entry, sizeof entry, -1, 0), -FI_EOPBADSTATE);
    EQUAL(fi_av_remove(a.av, &(fi_addr_t){OTHER}, 1, 0), -FI_EOPBADSTATE);
    /* This closes both, and opens two that are the child's own. */
    open_pair((struct options){0});
    settle();
}

CASE(a_forked_child_gets_errors_and_closes_cleanly_and_its_parent_goes_on) {
    struct options kinds[] = {
        {.threading = FI_THREAD_DOMAIN, .wait = FI_WAIT_UNSPEC},
        {.progress = FI_PROGRESS_AUTO, .wait = FI_WAIT_MUTEX_COND, .events = true},
    };
    for (size_t i = 0; i < COUNT(kinds); i++) {
        open_pair(kinds[i]);
        for (int round = 0; round < 20; round++) settle();
        pid_t child = fork();
        TRUE(child >= 0);
        if (child == 0) {
            alarm(PATIENCE_MS / 1000);
            use_and_close_what_was_inherited();
            /* What it inherited is never freed, which valgrind would call a leak at an exit. */
            execlp("true", "true", NULL);
            _exit(1);
        }
        int status;
        EQUAL(waitpid(child, &status, 0), child);
        OK(status);
        settle();
    }
}

static atomic_int yields;

/* The provider calls this in place of the C library's. */
int sched_yield(void) {
    yields++;
    return syscall(SYS_sched_yield);
}

CASE(polling_yields_the_core_only_while_it_finds_nothing) {
    enum { POLLS = 10000 };
    open_pair((struct options){.threading = FI_THREAD_DOMAIN});
    struct fi_cq_tagged_entry entry;
    yields = 0;
    for (int i = 0; i < POLLS; i++) EQUAL(fi_cq_read(a.cq, &entry, 1), -FI_EAGAIN);
    TRUE(atomic_exchange(&yields, 0) > 0);
    for (int i = 0; i < POLLS; i++) OK(fi_cntr_read(a.counter));
    TRUE(atomic_exchange(&yields, 0) > 0);
    for (int i = 0; i < POLLS; i++) {
        OK(fi_cntr_add(a.counter, 1));
        EQUAL(fi_cntr_read(a.counter), i + 1);
        EQUAL(fi_cq_read(a.cq, &entry, 1), -FI_EAGAIN);
    }
    OK(yields);
}

static struct rlimit lower(int resource, rlim_t limit) {
    struct rlimit before;
    OK(getrlimit(resource, &before));
    OK(setrlimit(resource, &(struct rlimit){limit, before.rlim_max}));
    return before;
}

CASE(messages_flow_under_a_low_file_size_limit) {
    struct rlimit before = lower(RLIMIT_FSIZE, 1 << 20);
    open_pair((struct options){0});
    settle();
    OK(setrlimit(RLIMIT_FSIZE, &before));
}

static void *do_nothing(void *unused) { return unused; }

CASE(only_automatic_progress_needs_another_thread) {
    struct rlimit before = lower(RLIMIT_NPROC, 0);
    open_pair((struct options){0});
    settle();
    /* Root is exempt from the limit. */
    pthread_t thread;
    bool is_exempt = pthread_create(&thread, NULL, do_nothing, NULL) == 0 && pthread_join(thread, NULL) == 0;
    struct fid_domain *domain;
    a.info->domain_attr->data_progress = FI_PROGRESS_AUTO;
    EQUAL(fi_domain(a.fabric, a.info, &domain, NULL), is_exempt ? 0 : -FI_EIO);
    if (is_exempt) OK(fi_close(&domain->fid));
    OK(setrlimit(RLIMIT_NPROC, &before));
}
