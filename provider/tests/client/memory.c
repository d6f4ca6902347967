/* Regions, reads, writes and atomics. */
#include "client.h"

CASE(every_access_call_reaches_its_bytes) {
    open_pair((struct options){.counted = FI_REMOTE_WRITE});
    char target[13] = "............", back[13] = "";
    struct fid_mr *region = expose(&b, target, 12, 77);
    struct fi_rma_iov ranges[] = {{10, 1, 77}, {11, 1, 77}};
    struct fi_msg_rma message = {&(struct iovec){"kl", 2}, NULL, 1, OTHER, ranges, 2, CTX(4), 0};
    OK(fi_inject_write(a.ep, "ab", 2, OTHER, 0, 77));
    OK(fi_inject_writedata(a.ep, "cd", 2, 1, OTHER, 2, 77));
    OK(fi_write(a.ep, "ef", 2, NULL, OTHER, 4, 77, CTX(1)));
    OK(fi_writedata(a.ep, "gh", 2, NULL, 2, OTHER, 6, 77, CTX(2)));
    OK(fi_writev(a.ep, (struct iovec[]){{"i", 1}, {"j", 1}}, NULL, 2, OTHER, 8, 77, CTX(3)));
    OK(fi_writemsg(a.ep, &message, FI_FENCE | FI_DELIVERY_COMPLETE));
    for (int i = 1; i <= 4; i++) EQUAL(success(&a, CTX(i)).flags, FI_RMA | FI_WRITE);
    for (int i = 1; i <= 2; i++) {
        struct fi_cq_tagged_entry entry = success(&b, NULL);
        EQUAL(entry.flags, FI_RMA | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA);
        EQUAL(entry.data, i);
    }
    EQUAL(fi_cntr_read(b.counter), 6);

    message.msg_iov = &(struct iovec){back + 10, 2};
    OK(fi_read(a.ep, back, 4, NULL, OTHER, 0, 77, CTX(2)));
    OK(fi_readv(a.ep, (struct iovec[]){{back + 4, 1}, {back + 5, 5}}, NULL, 2, OTHER, 4, 77, CTX(3)));
    OK(fi_readmsg(a.ep, &message, 0));
    for (int i = 2; i <= 4; i++) EQUAL(success(&a, CTX(i)).flags, FI_RMA | FI_READ);
    OK(strcmp(back, "abcdefghijkl"));
    OK(fi_close(&region->fid));
}

CASE(a_refused_access_says_why_and_changes_nothing) {
    open_pair((struct options){0});
    char target[] = "safe";
    struct fid_mr *region, *other;
    OK(fi_mr_reg(b.domain, target, 4, FI_REMOTE_READ, 0, 1, 0, &region, NULL));
    EQUAL(fi_mr_reg(b.domain, target, 4, FI_REMOTE_READ, 0, 1, 0, &other, NULL), -FI_ENOKEY);
    OK(fi_write(a.ep, "x", 1, NULL, OTHER, 0, 1, CTX(1)));
    failure(&a, CTX(1), FI_EACCES);
    OK(fi_read(a.ep, target, 2, NULL, OTHER, 3, 1, CTX(2)));
    failure(&a, CTX(2), FI_EACCES);
    OK(fi_close(&region->fid));
    OK(fi_mr_reg(b.domain, target, 4, FI_SEND | FI_RECV, 0, 1, 0, &region, NULL));
    OK(fi_inject_write(a.ep, "x", 1, OTHER, 0, 1));
    failure(&a, NULL, FI_EKEYREJECTED);
    OK(strcmp(target, "safe"));
    OK(fi_close(&region->fid));
}

CASE(basic_registration_and_the_whole_address_space_take_virtual_addresses) {
    for (int basic = 0; basic < 2; basic++) {
        open_pair((struct options){.mr_mode = basic ? FI_MR_BASIC : 0});
        char target[] = "...";
        struct fid_mr *region;
        struct iovec memory = {basic ? target : NULL, basic ? 3 : SIZE_MAX};
        struct fi_mr_attr attr = {.mr_iov = &memory, .iov_count = 1, .access = FI_REMOTE_WRITE, .requested_key = 5};
        OK(fi_mr_regattr(b.domain, &attr, 0, &region));
        EQUAL(fi_mr_key(region) == 5, !basic);
        OK(fi_mr_bind(region, &b.counter->fid, FI_REMOTE_WRITE));
        OK(fi_mr_enable(region));
        OK(fi_inject_write(a.ep, "x", 1, OTHER, (uintptr_t)&target[1], fi_mr_key(region)));
        UNTIL(fi_cntr_read(b.counter) == 1);
        OK(strcmp(target, ".x."));
        OK(fi_close(&region->fid));
    }
}

CASE(every_atomic_call_applies_its_operands) {
    open_pair((struct options){0});
    int64_t target[2] = {0, 0}, add[2] = {1, 10}, old[2], expected[2];
    struct fid_mr *region = expose(&b, target, sizeof target, 1);
    struct fi_ioc operands[] = {{add, 1}, {add + 1, 1}}, results = {old, 2}, values = {expected, 2};
    struct fi_msg_atomic message = {operands, NULL, 2, OTHER, &(struct fi_rma_ioc){0, 2, 1}, 1, FI_INT64, FI_SUM, old, 0};
#define AT OTHER, 0, 1, FI_INT64
    OK(fi_inject_atomic(a.ep, add, 2, AT, FI_SUM));
    OK(fi_atomic(a.ep, add, 2, NULL, AT, FI_SUM, old));
    OK(fi_atomicv(a.ep, operands, NULL, 2, AT, FI_SUM, old));
    OK(fi_atomicmsg(a.ep, &message, 0));
    for (int i = 0; i < 3; i++) EQUAL(success(&a, old).flags, FI_ATOMIC | FI_WRITE);
    for (int i = 4; i < 8; i++) {
        OK(i == 4   ? fi_fetch_atomic(a.ep, add, 2, NULL, old, NULL, AT, FI_SUM, old)
           : i == 5 ? fi_fetch_atomicv(a.ep, operands, NULL, 2, &results, NULL, 1, AT, FI_SUM, old)
           : i == 6 ? fi_fetch_atomicmsg(a.ep, &message, &results, NULL, 1, 0)
                    : fi_fetch_atomic(a.ep, NULL, 2, NULL, old, NULL, AT, FI_ATOMIC_READ, old));
        EQUAL(success(&a, old).flags, FI_ATOMIC | FI_READ);
        TRUE(old[0] == i && old[1] == 10 * i);
    }
    message.op = FI_CSWAP;
    for (int i = 0; i < 3; i++) {
        expected[0] = target[0], expected[1] = -1, add[0] = 100 + i;
        OK(i == 0   ? fi_compare_atomic(a.ep, add, 2, NULL, expected, NULL, old, NULL, AT, FI_CSWAP, old)
           : i == 1 ? fi_compare_atomicv(a.ep, operands, NULL, 2, &values, NULL, 1, &results, NULL, 1, AT, FI_CSWAP, old)
                    : fi_compare_atomicmsg(a.ep, &message, &values, NULL, 1, &results, NULL, 1, 0));
        success(&a, old);
        TRUE(old[0] == expected[0] && old[1] == 70 && target[0] == 100 + i && target[1] == 70);
    }
    EQUAL(fi_atomic(a.ep, add, 2, NULL, AT, FI_CSWAP, old), -FI_EOPNOTSUPP);
    EQUAL(fi_atomic(a.ep, add, SIZE_MAX, NULL, AT, FI_SUM, old), -FI_EMSGSIZE);
    results.count = 1;
    EQUAL(fi_fetch_atomicv(a.ep, operands, NULL, 2, &results, NULL, 1, AT, FI_SUM, old), -FI_EINVAL);
    OK(fi_close(&region->fid));
}

CASE(queries_say_which_atomics_exist) {
    open_node(&a, (struct options){0});
    size_t count;
    struct fi_atomic_attr attr;
    OK(fi_atomicvalid(a.ep, FI_DOUBLE, FI_SUM, &count));
    EQUAL(count, 64);
    OK(fi_query_atomic(a.domain, FI_UINT16, FI_MSWAP, &attr, FI_COMPARE_ATOMIC));
    TRUE(attr.size == 2 && attr.count == 256);
    EQUAL(fi_atomicvalid(a.ep, FI_DOUBLE, FI_BOR, &count), -FI_EOPNOTSUPP);
    EQUAL(fi_fetch_atomicvalid(a.ep, FI_LONG_DOUBLE, FI_SUM, &count), -FI_EOPNOTSUPP);
    EQUAL(fi_compare_atomicvalid(a.ep, FI_INT32, FI_SUM, &count), -FI_EOPNOTSUPP);
}

CASE(remote_data_comes_with_an_atomic_and_is_refused_with_a_fetch) {
    open_pair((struct options){0});
    uint64_t target = 0, one = 1, old;
    struct fid_mr *region = expose(&b, &target, 8, 1);
    struct fi_ioc result = {&old, 1};
    struct fi_msg_atomic message = {&(struct fi_ioc){&one, 1}, NULL, 1, OTHER, &(struct fi_rma_ioc){0, 1, 1}, 1, FI_UINT64, FI_SUM, NULL, 42};
    OK(fi_atomicmsg(a.ep, &message, FI_REMOTE_CQ_DATA));
    struct fi_cq_tagged_entry entry = success(&b, NULL);
    EQUAL(entry.flags, FI_ATOMIC | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA);
    EQUAL(entry.data, 42);
    success(&a, NULL);
    EQUAL(fi_fetch_atomicmsg(a.ep, &message, &result, NULL, 1, FI_REMOTE_CQ_DATA), -FI_EBADFLAGS);
    message.op = FI_CSWAP;
    EQUAL(fi_compare_atomicmsg(a.ep, &message, &result, NULL, 1, &result, NULL, 1, FI_REMOTE_CQ_DATA), -FI_EBADFLAGS);
    EQUAL(target, 1);
    OK(fi_close(&region->fid));
}

CASE(a_complex_float_needs_only_the_alignment_of_a_float) {
    open_pair((struct options){0});
    _Alignas(8) float target[] = {0, 1, 2, 0}, operand[] = {10, 20};
    struct fid_mr *region = expose(&b, target, sizeof target, 1);
    OK(fi_atomic(a.ep, operand, 1, NULL, OTHER, sizeof(float), 1, FI_FLOAT_COMPLEX, FI_SUM, NULL));
    success(&a, NULL);
    TRUE(target[0] == 0 && target[1] == 11 && target[2] == 22 && target[3] == 0);
    OK(fi_close(&region->fid));
}

enum { SUMS = 20000, WINDOW = 50, ELEMENTS = 32 };

static void *sum_into_own_region(void *argument) {
    struct node *node = argument;
    double operand[ELEMENTS][2];
    for (int i = 0; i < ELEMENTS; i++) operand[i][0] = 1, operand[i][1] = 2;
    for (uint64_t i = 1; i <= SUMS; i++) {
        OK(fi_inject_atomic(node->ep, operand, ELEMENTS, SELF, 0, 1, FI_DOUBLE_COMPLEX, FI_SUM));
        if (i % WINDOW == 0) OK(fi_cntr_wait(node->counter, i, PATIENCE_MS));
    }
    return NULL;
}

CASE(two_domains_lose_no_complex_sum_on_shared_elements) {
    open_pair((struct options){.counted = FI_WRITE, .wait = FI_WAIT_UNSPEC});
    double target[ELEMENTS][2] = {0};
    struct fid_mr *regions[] = {expose(&a, target, sizeof target, 1), expose(&b, target, sizeof target, 1)};
    pthread_t other = start(sum_into_own_region, &b);
    sum_into_own_region(&a);
    OK(pthread_join(other, NULL));
    for (int i = 0; i < ELEMENTS; i++) EQUAL(target[i][0] + target[i][1], 2 * SUMS * (1 + 2));
    for (int i = 0; i < 2; i++) OK(fi_close(&regions[i]->fid));
}
