/* Counters, triggered operations and deferred work. */
#include "client.h"

CASE(a_counter_holds_64_bits_and_its_wait_has_three_endings) {
    open_pair((struct options){.wait = FI_WAIT_UNSPEC, .counted = FI_RECV, .progress = FI_PROGRESS_AUTO});
    const uint64_t big = 1ull << 40;
    OK(fi_cntr_set(b.counter, big));
    OK(fi_cntr_add(b.counter, 1));
    OK(fi_cntr_seterr(b.counter, big));
    OK(fi_cntr_adderr(b.counter, 2));
    TRUE(fi_cntr_read(b.counter) == big + 1 && fi_cntr_readerr(b.counter) == big + 2);
    OK(fi_cntr_wait(b.counter, big + 1, 0));
    EQUAL(fi_cntr_wait(b.counter, big + 2, 10), -FI_ETIMEDOUT);
    uint64_t flags = 1;
    EQUAL(fi_control(&b.counter->fid, FI_SETOPSFLAG, &flags), -FI_EBADFLAGS);
    OK(fi_control(&b.counter->fid, FI_GETOPSFLAG, &flags));
    OK(fi_control(&b.counter->fid, FI_SETOPSFLAG, &flags));

    /* With manual progress, the failure can only happen during the wait. */
    open_pair((struct options){.wait = FI_WAIT_UNSPEC, .counted = FI_RECV});
    settle();
    OK(fi_recv(b.ep, NULL, 0, NULL, OTHER, NULL));
    OK(fi_inject(a.ep, "long", 4, OTHER));
    EQUAL(fi_cntr_wait(b.counter, 9, PATIENCE_MS), -FI_EAVAIL);
}

CASE(triggered_sends_leave_in_order_of_threshold_with_their_latest_bytes) {
    open_pair((struct options){0});
    struct fid_ep *alias = NULL;
    OK(fi_ep_alias(a.ep, &alias, FI_TRANSMIT | FI_TRIGGER));
    struct fi_triggered_context contexts[3];
    char bytes[] = "...", got;
    for (int i = 2; i >= 0; i--) {
        contexts[i] = (struct fi_triggered_context){FI_TRIGGER_THRESHOLD, {{a.counter, i + 1}}};
        OK(fi_send(alias, bytes + i, 1, NULL, OTHER, contexts + i));
    }
    settle();
    memcpy(bytes, "abc", 3);
    OK(fi_cntr_add(a.counter, 3));
    for (int i = 0; i < 3; i++) {
        OK(fi_recv(b.ep, &got, 1, NULL, OTHER, NULL));
        success(&b, NULL);
        success(&a, contexts + i);
        EQUAL(got, 'a' + i);
    }
    EQUAL(fi_send(alias, bytes, 1, NULL, OTHER, NULL), -FI_EINVAL);
    EQUAL(fi_close(&a.ep->fid), -FI_EBUSY);
    OK(fi_close(&alias->fid));
}

/* Each step raises the counter that starts the next. */
CASE(a_chain_of_every_kind_of_deferred_work_runs_by_itself) {
    open_pair((struct options){.counted = FI_SEND | FI_READ | FI_WRITE});
    uint64_t first = 40, second = 0, target = 0, one = 1, fetched = 0, swapped = 0, read = 0, last = 0;
    struct fid_mr *region = expose(&a, &target, 8, 1);
    struct fid_cntr *steps = open_counter(&a), *done = open_counter(&a);
    struct fi_rma_iov range = {0, 8, 1};
    struct fi_msg_atomic add = {&(struct fi_ioc){&one, 1}, NULL, 1, SELF, &(struct fi_rma_ioc){0, 1, 1}, 1, FI_UINT64, FI_SUM, NULL, 0};
    struct fi_msg_atomic swap = add;
    swap.op = FI_CSWAP_NE;
#define BYTES(of) &(struct iovec){&of, 8}, NULL, 1, SELF
#define ELEMENT(of) {&(struct fi_ioc){&of, 1}, NULL, 1}
    struct { enum fi_op_type type; void *op; } chain[] = {
        {FI_OP_SEND, &(struct fi_op_msg){a.ep, {BYTES(first), NULL, 0}, 0}},
        {FI_OP_RECV, &(struct fi_op_msg){a.ep, {BYTES(second), NULL, 0}, 0}},
        {FI_OP_WRITE, &(struct fi_op_rma){a.ep, {BYTES(second), &range, 1, NULL, 0}, 0}},
        {FI_OP_ATOMIC, &(struct fi_op_atomic){a.ep, add, 0}},
        {FI_OP_FETCH_ATOMIC, &(struct fi_op_fetch_atomic){a.ep, add, ELEMENT(fetched), 0}},
        {FI_OP_READ, &(struct fi_op_rma){a.ep, {BYTES(read), &range, 1, NULL, 0}, 0}},
        {FI_OP_COMPARE_ATOMIC, &(struct fi_op_compare_atomic){a.ep, swap, ELEMENT(swapped), ELEMENT(first), 0}},
        {FI_OP_TSEND, &(struct fi_op_tagged){a.ep, {BYTES(read), 7, 0, NULL, 0}, 0}},
        {FI_OP_TRECV, &(struct fi_op_tagged){a.ep, {BYTES(last), 7, 0, &last, 0}, FI_COMPLETION}},
        {FI_OP_CNTR_ADD, &(struct fi_op_cntr){steps, 1}},
        {FI_OP_CNTR_SET, &(struct fi_op_cntr){done, 99}},
    };
    struct fi_deferred_work work[COUNT(chain)];
    for (size_t i = 0; i < COUNT(chain); i++) {
        work[i] = (struct fi_deferred_work){.threshold = i + 1, .triggering_cntr = steps, .op_type = chain[i].type, .op.msg = chain[i].op};
        work[i].completion_cntr = chain[i].type < FI_OP_CNTR_SET ? steps : NULL;
        OK(fi_control(&a.domain->fid, FI_QUEUE_WORK, work + i));
    }
    EQUAL(fi_close(&done->fid), -FI_EBUSY);
    OK(fi_cntr_adderr(steps, 1));
    success(&a, &last);
    UNTIL(fi_cntr_read(done) == 99);
    TRUE(fetched == 41 && swapped == 42 && last == 42 && target == 1);
    EQUAL(fi_cntr_read(a.counter), 0);
    OK(fi_close(&region->fid));
    OK(fi_close(&steps->fid));
    OK(fi_close(&done->fid));
}

CASE(deferred_work_is_cancelled_singly_by_counter_or_all_at_once) {
    open_node(&a, (struct options){0});
    struct fid_cntr *triggers[] = {open_counter(&a), open_counter(&a)};
    struct fi_op_cntr adds[5];
    struct fi_deferred_work work[5];
    for (int i = 0; i < 5; i++) {
        adds[i] = (struct fi_op_cntr){a.counter, 1 << i};
        work[i] = (struct fi_deferred_work){.threshold = i == 4 ? 2 : 1, .triggering_cntr = triggers[i % 2], .op_type = FI_OP_CNTR_ADD, .op.cntr = adds + i};
        OK(fi_control(&a.domain->fid, FI_QUEUE_WORK, work + i));
    }
    OK(fi_control(&a.domain->fid, FI_CANCEL_WORK, work));
    EQUAL(fi_control(&a.domain->fid, FI_CANCEL_WORK, work), -FI_ENOENT);
    OK(fi_control(&a.domain->fid, FI_FLUSH_WORK, work + 1));
    for (int i = 0; i < 2; i++) OK(fi_cntr_add(triggers[i], 1));
    OK(fi_control(&a.domain->fid, FI_FLUSH_WORK, NULL));
    OK(fi_cntr_add(triggers[0], 1));
    EQUAL(fi_cntr_read(a.counter), 1 << 2);
    for (int i = 0; i < 2; i++) OK(fi_close(&triggers[i]->fid));
}

CASE(cancelling_the_first_of_two_chained_writes_runs_neither) {
    int commands[] = {FI_FLUSH_WORK, FI_CANCEL_WORK};
    for (size_t i = 0; i < COUNT(commands); i++) {
        open_pair((struct options){0});
        char target = '.';
        struct fid_mr *region = expose(&b, &target, 1, 1);
        struct fid_cntr *between = open_counter(&a);
        struct fi_op_rma write = {a.ep, {&(struct iovec){"x", 1}, NULL, 1, OTHER, &(struct fi_rma_iov){0, 1, 1}, 1, NULL, 0}, 0};
        struct fi_deferred_work work[] = {
            {.threshold = 1, .triggering_cntr = a.counter, .completion_cntr = between, .op_type = FI_OP_WRITE, .op.rma = &write},
            {.threshold = 1, .triggering_cntr = between, .op_type = FI_OP_WRITE, .op.rma = &write},
        };
        for (int step = 0; step < 2; step++) OK(fi_control(&a.domain->fid, FI_QUEUE_WORK, work + step));
        OK(fi_control(&a.domain->fid, commands[i], commands[i] == FI_CANCEL_WORK ? work : NULL));
        while (fi_cq_readerr(a.cq, &(struct fi_cq_err_entry){0}, 0) == 1) continue;
        settle();
        EQUAL(target, '.');
        OK(fi_control(&a.domain->fid, FI_FLUSH_WORK, NULL));
        OK(fi_close(&between->fid));
        OK(fi_close(&region->fid));
    }
}

CASE(a_counter_bound_after_enabling_counts_from_then_on) {
    open_pair((struct options){.threading = FI_THREAD_DOMAIN});
    char target;
    struct fid_mr *region = expose(&b, &target, 1, 1);
    for (int i = 0; i < 20; i++) settle();
    OK(fi_ep_bind(a.ep, &a.counter->fid, FI_SEND | FI_RECV | FI_WRITE));
    OK(fi_ep_bind(b.ep, &b.counter->fid, FI_REMOTE_WRITE));
    EQUAL(fi_ep_bind(a.ep, &a.counter->fid, FI_SEND), -FI_EINVAL);
    for (int i = 0; i < 20; i++) {
        OK(fi_inject_write(a.ep, "x", 1, OTHER, 0, 1));
        settle();
    }
    UNTIL(fi_cntr_read(a.counter) >= 3 * 20);
    TRUE(fi_cntr_read(a.counter) == 3 * 20 && fi_cntr_read(b.counter) == 20);
    OK(fi_close(&region->fid));
}
