/* What an endpoint was opened for bounds what it does, and what peers do to it. */
#include "client.h"

enum { WRITE = 1, READ = 2, ADD = 4, FETCH = 8, FETCH_ADD = 16, SEND = 32, TSEND = 64, RECV = 128, TRECV = 256 };

static uint64_t local[4096], target[4096];

static ssize_t post(int call, size_t words) {
    switch (call) {
    case WRITE: return fi_write(a.ep, local, 8 * words, NULL, OTHER, 0, 1, NULL);
    case READ: return fi_read(a.ep, local, 8 * words, NULL, OTHER, 0, 1, NULL);
    case ADD: return fi_atomic(a.ep, local, 1, NULL, OTHER, 0, 1, FI_UINT64, FI_SUM, NULL);
    case FETCH: return fi_fetch_atomic(a.ep, NULL, 1, NULL, local, NULL, OTHER, 0, 1, FI_UINT64, FI_ATOMIC_READ, NULL);
    case FETCH_ADD: return fi_fetch_atomic(a.ep, local, 1, NULL, local + 1, NULL, OTHER, 0, 1, FI_UINT64, FI_SUM, NULL);
    case SEND: return fi_inject(a.ep, NULL, 0, OTHER);
    case TSEND: return fi_tinject(a.ep, NULL, 0, OTHER, 0);
    case RECV: return fi_recv(a.ep, NULL, 0, NULL, FI_ADDR_UNSPEC, NULL);
    default: return fi_trecv(a.ep, NULL, 0, NULL, FI_ADDR_UNSPEC, 0, 0, NULL);
    }
}

static void open_unequal(uint64_t of_a, uint64_t of_b) {
    open_two((struct options){.caps = of_a, .threading = FI_THREAD_DOMAIN}, (struct options){.caps = of_b, .progress = FI_PROGRESS_AUTO});
}

CASE(a_target_serves_only_the_accesses_that_it_was_opened_for) {
    struct { uint64_t caps; int served; } targets[] = {
        {FI_MSG, 0},
        {FI_RMA | FI_ATOMIC | FI_READ | FI_WRITE, 0},
        {FI_RMA, WRITE | READ},
        {FI_ATOMIC, ADD | FETCH | FETCH_ADD},
        {FI_RMA | FI_ATOMIC | FI_REMOTE_READ, READ | FETCH},
        {FI_RMA | FI_ATOMIC | FI_REMOTE_WRITE, WRITE | ADD},
    };
    for (size_t i = 0; i < COUNT(targets); i++) {
        open_unequal(0, targets[i].caps);
        struct fid_mr *region = expose(&b, target, sizeof target, 1);
        /* The first round connects, and the next two take the fast path and the long one. */
        for (int round = 0; round < 3; round++)
            for (int call = WRITE; call <= FETCH_ADD; call *= 2) {
                local[0] = 1, target[0] = 7;
                OK(post(call, round == 2 ? COUNT(local) : 1));
                if (targets[i].served & call) {
                    success(&a, NULL);
                    continue;
                }
                failure(&a, NULL, FI_EACCES);
                TRUE(local[0] == 1 && target[0] == 7);
            }
        OK(fi_close(&region->fid));
    }
}

CASE(an_endpoint_refuses_the_calls_that_it_was_not_opened_for) {
    struct { uint64_t caps; int allowed; } endpoints[] = {
        {FI_MSG, SEND | RECV},
        {FI_TAGGED | FI_SEND, TSEND},
        {FI_MSG | FI_TAGGED | FI_RECV, RECV | TRECV},
        {FI_RMA | FI_WRITE, WRITE},
        {FI_ATOMIC, ADD | FETCH | FETCH_ADD},
    };
    for (size_t i = 0; i < COUNT(endpoints); i++) {
        open_unequal(endpoints[i].caps, 0);
        struct fid_mr *region = expose(&b, target, sizeof target, 1);
        /* Later rounds find the connection made and the fast paths open. */
        for (int round = 0; round < 50; round++, progress())
            for (int call = WRITE; call <= TRECV; call *= 2) {
                bool is_allowed = endpoints[i].allowed & call;
                EQUAL(post(call, 1), is_allowed ? 0 : -FI_EOPNOTSUPP);
                if (is_allowed && call <= FETCH_ADD) success(&a, NULL);
            }
        OK(fi_close(&region->fid));
    }
}
