/* Untagged and tagged messages. */
#include "client.h"

static unsigned char out[1 << 20], in[1 << 20];

CASE(messages_of_every_size_arrive_whole) {
    open_pair((struct options){.threading = FI_THREAD_DOMAIN});
    for (size_t len = 0; len <= sizeof out; len = 4 * len + 1) {
        for (size_t i = 0; i < len; i++) out[i] = i * 7 + len;
        OK(fi_recv(b.ep, in, sizeof in, NULL, FI_ADDR_UNSPEC, CTX(1)));
        OK(fi_send(a.ep, out, len, NULL, OTHER, CTX(2)));
        struct fi_cq_tagged_entry entry = success(&b, CTX(1));
        EQUAL(entry.flags, FI_MSG | FI_RECV);
        EQUAL(entry.len, len);
        OK(memcmp(in, out, len));
        EQUAL(success(&a, CTX(2)).flags, FI_MSG | FI_SEND);
    }
}

CASE(every_send_call_carries_its_tag_and_data) {
    open_pair((struct options){0});
    const uint64_t tag = 1ull << 63, data = 0xfedcba9876543210;
    struct iovec parts[] = {{"ab", 2}, {"cd", 2}}, halves[] = {{in, 1}, {in + 1, 9}};
    struct fi_msg_tagged tagged = {parts, NULL, 2, OTHER, tag + 5, 0, CTX(5), data};
    struct fi_msg plain = {parts, NULL, 2, OTHER, CTX(5), data};
    OK(fi_tinject(a.ep, "abcd", 4, OTHER, tag));
    OK(fi_tinjectdata(a.ep, "abcd", 4, data, OTHER, tag + 1));
    OK(fi_tsend(a.ep, "abcd", 4, NULL, OTHER, tag + 2, CTX(2)));
    OK(fi_tsenddata(a.ep, "abcd", 4, NULL, data, OTHER, tag + 3, CTX(3)));
    OK(fi_tsendv(a.ep, parts, NULL, 2, OTHER, tag + 4, CTX(4)));
    OK(fi_tsendmsg(a.ep, &tagged, FI_REMOTE_CQ_DATA));
    OK(fi_inject(a.ep, "abcd", 4, OTHER));
    OK(fi_injectdata(a.ep, "abcd", 4, data, OTHER));
    OK(fi_send(a.ep, "abcd", 4, NULL, OTHER, CTX(2)));
    OK(fi_senddata(a.ep, "abcd", 4, NULL, data, OTHER, CTX(3)));
    OK(fi_sendv(a.ep, parts, NULL, 2, OTHER, CTX(4)));
    OK(fi_sendmsg(a.ep, &plain, FI_REMOTE_CQ_DATA));
    for (int i = 0; i < 12; i++) {
        uint64_t kind = i < 6 ? FI_TAGGED : FI_MSG;
        memset(in, 0, 4);
        OK(i < 6 ? fi_trecvv(b.ep, halves, NULL, 2, OTHER, tag, 7, in)
                 : fi_recvv(b.ep, halves, NULL, 2, OTHER, in));
        struct fi_cq_tagged_entry entry = success(&b, in);
        EQUAL(entry.flags, kind | FI_RECV | (i % 2 ? FI_REMOTE_CQ_DATA : 0));
        EQUAL(entry.tag, i < 6 ? tag + i : 0);
        EQUAL(entry.data, i % 2 ? data : 0);
        OK(memcmp(in, "abcd", 4));
        if (i % 6 >= 2) EQUAL(success(&a, CTX(i % 6)).flags, kind | FI_SEND);
    }
}

CASE(each_entry_format_fills_its_own_size_and_names_the_source) {
    size_t words[] = {[FI_CQ_FORMAT_CONTEXT] = 1, 3, 5, 6};
    for (int format = FI_CQ_FORMAT_CONTEXT; format <= FI_CQ_FORMAT_TAGGED; format++) {
        open_pair((struct options){.format = format, .counted = FI_RECV});
        OK(fi_recv(b.ep, in, 8, NULL, SELF, CTX(1)));
        OK(fi_recv(b.ep, in, 8, NULL, FI_ADDR_UNSPEC, CTX(2)));
        OK(fi_inject(a.ep, "a", 1, OTHER));
        UNTIL(fi_cntr_read(b.counter) == 1);
        OK(fi_inject(b.ep, "b", 1, SELF));
        UNTIL(fi_cntr_read(b.counter) == 2);
        uint64_t entries[16], sources[3];
        memset(entries, 0xff, sizeof entries);
        EQUAL(fi_cq_readfrom(b.cq, entries, 3, sources), 2);
        TRUE(entries[0] == 2 && entries[words[format]] == 1 && entries[2 * words[format]] == UINT64_MAX);
        TRUE(sources[0] == OTHER && sources[1] == SELF);
    }
}

CASE(a_small_queue_loses_nothing) {
    open_pair((struct options){.counted = FI_RECV});
    for (int i = 0; i < 2000; i++) {
        OK(fi_trecv(b.ep, in, 8, NULL, OTHER, i, 0, CTX(i)));
        OK(fi_tsend(a.ep, out, 8, NULL, OTHER, i, CTX(i)));
    }
    UNTIL(fi_cntr_read(b.counter) == 2000);
    for (int i = 0; i < 2000; i++) success(&a, CTX(i)), success(&b, CTX(i));
}

CASE(a_short_receive_reports_what_was_cut_off_and_why) {
    open_pair((struct options){0});
    OK(fi_trecv(b.ep, in, 3, NULL, OTHER, 0, 0xff, CTX(1)));
    OK(fi_tinjectdata(a.ep, "abcdefgh", 8, 42, OTHER, 9));
    struct fi_cq_err_entry error = failure(&b, CTX(1), FI_ETRUNC);
    TRUE(error.len == 3 && error.olen == 5 && error.tag == 9 && error.data == 42);
    EQUAL(error.flags, FI_TAGGED | FI_RECV | FI_REMOTE_CQ_DATA);
    TRUE(strstr(fi_cq_strerror(b.cq, error.prov_errno, error.err_data, NULL, 0), "longer than"));

    /* A routine failure leaves the caller's buffer alone, since programs often leave it unset. */
    char text[8] = "";
    OK(fi_recv(b.ep, in, 3, NULL, OTHER, CTX(2)));
    OK(fi_cancel(&b.ep->fid, CTX(2)));
    error = (struct fi_cq_err_entry){.err_data = text, .err_data_size = sizeof text};
    EQUAL(fi_cq_readerr(b.cq, &error, 0), 1);
    TRUE(error.err == FI_ECANCELED && error.flags == (FI_MSG | FI_RECV));
    TRUE(error.err_data == text && error.err_data_size == 0 && !text[0]);

    OK(fi_inject_write(b.ep, "x", 1, OTHER, 0, 404));
    error.err_data_size = sizeof text;
    UNTIL(fi_cq_readerr(b.cq, &error, 0) == 1);
    TRUE(error.err_data == text && error.err_data_size == 8 && !strcmp(text, "no regi"));
    EQUAL(fi_cq_readerr(b.cq, &error, 0), -FI_EAGAIN);
}

CASE(peek_claim_and_discard_act_on_the_right_message) {
    open_pair((struct options){0});
    for (int tag = 1; tag <= 3; tag++) OK(fi_tinjectdata(a.ep, "abc", tag, 10 + tag, OTHER, tag));
    settle();
    struct fi_context context;
    struct fi_msg_tagged message = {&(struct iovec){in, 8}, NULL, 1, OTHER, 1, 0, &context, 0};
    uint64_t calls[][2] = {{FI_PEEK, FI_PEEK | FI_DISCARD},
                           {FI_PEEK | FI_CLAIM, FI_CLAIM | FI_DISCARD},
                           {FI_PEEK | FI_CLAIM, FI_CLAIM}};
    for (message.tag = 1; message.tag <= 3; message.tag++) {
        for (int step = 0; step < 2; step++) {
            OK(fi_trecvmsg(b.ep, &message, calls[message.tag - 1][step]));
            struct fi_cq_tagged_entry entry = success(&b, &context);
            TRUE(entry.tag == message.tag && entry.len == message.tag && entry.data == 10 + message.tag);
        }
        OK(fi_trecvmsg(b.ep, &message, FI_PEEK));
        failure(&b, &context, FI_ENOMSG);
    }
    OK(memcmp(in, "abc", 3));
    EQUAL(fi_trecvmsg(b.ep, &message, FI_CLAIM), -FI_EINVAL);
}

CASE(only_the_match_level_waits_for_a_receive) {
    open_pair((struct options){0});
    struct fi_msg_tagged message = {&(struct iovec){out, 8}, NULL, 1, OTHER, 1, 0, CTX(1), 0};
    uint64_t levels[] = {FI_INJECT_COMPLETE, FI_TRANSMIT_COMPLETE, FI_DELIVERY_COMPLETE};
    for (size_t i = 0; i < COUNT(levels); i++) {
        OK(fi_tsendmsg(a.ep, &message, levels[i]));
        success(&a, CTX(1));
    }
    message.tag = 2;
    OK(fi_tsendmsg(a.ep, &message, FI_MATCH_COMPLETE | FI_DELIVERY_COMPLETE));
    settle();
    OK(fi_trecv(b.ep, in, 8, NULL, OTHER, 2, 0, CTX(2)));
    success(&a, CTX(1));
}

CASE(selective_completion_reports_only_what_is_asked_for) {
    open_pair((struct options){.bind_flags = FI_SELECTIVE_COMPLETION, .counted = FI_SEND | FI_RECV});
    OK(fi_recv(b.ep, in, 8, NULL, OTHER, CTX(1)));
    OK(fi_send(a.ep, out, 8, NULL, OTHER, CTX(1)));
    UNTIL(fi_cntr_read(a.counter) == 1 && fi_cntr_read(b.counter) == 1);
    settle();
    uint64_t flags = FI_TRANSMIT | FI_COMPLETION;
    OK(fi_control(&a.ep->fid, FI_SETOPSFLAG, &flags));
    flags = FI_TRANSMIT;
    OK(fi_control(&a.ep->fid, FI_GETOPSFLAG, &flags));
    EQUAL(flags, FI_COMPLETION);
    OK(fi_recv(b.ep, in, 1, NULL, OTHER, CTX(2)));
    OK(fi_send(a.ep, out, 8, NULL, OTHER, CTX(2)));
    success(&a, CTX(2));
    failure(&b, CTX(2), FI_ETRUNC);
}

CASE(a_multi_receive_is_released_once_after_its_messages) {
    open_pair((struct options){0});
    size_t minimum = 10, len = sizeof minimum;
    OK(fi_setopt(&b.ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &minimum, len));
    minimum = 0;
    OK(fi_getopt(&b.ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &minimum, &len));
    EQUAL(minimum, 10);
    struct fi_msg message = {&(struct iovec){in, 35}, NULL, 1, FI_ADDR_UNSPEC, CTX(1), 0};
    OK(fi_recvmsg(b.ep, &message, FI_MULTI_RECV));
    for (int i = 0; i < 3; i++) {
        OK(fi_inject(a.ep, "0123456789", 10, OTHER));
        struct fi_cq_tagged_entry entry = success(&b, CTX(1));
        TRUE(entry.buf == in + 10 * i && entry.len == 10 && entry.flags == (FI_MSG | FI_RECV));
    }
    EQUAL(success(&b, CTX(1)).flags, FI_MULTI_RECV);
    settle();
}

CASE(endpoints_share_a_receive_context) {
    open_pair((struct options){0});
    struct fid_ep *shared, *eps[2];
    OK(fi_srx_context(b.domain, b.info->rx_attr, &shared, NULL));
    OK(fi_trecv(shared, in, 8, NULL, FI_ADDR_UNSPEC, 0, UINT64_MAX, CTX(0)));
    for (int i = 0; i < 2; i++) {
        OK(fi_endpoint(b.domain, b.info, &eps[i], NULL));
        OK(fi_ep_bind(eps[i], &shared->fid, 0));
        OK(fi_ep_bind(eps[i], &b.av->fid, 0));
        OK(fi_ep_bind(eps[i], &b.cq->fid, FI_TRANSMIT | FI_RECV));
        OK(fi_enable(eps[i]));
        OK(fi_tinject(a.ep, "x", 1, introduce(eps[i], a.av), 5 + i));
        EQUAL(success(&b, CTX(i)).tag, 5 + i);
        OK(fi_trecv(shared, in, 8, NULL, OTHER, 0, UINT64_MAX, CTX(i + 1)));
    }
    OK(fi_cancel(&shared->fid, CTX(2)));
    failure(&b, CTX(2), FI_ECANCELED);
    for (int i = 0; i < 2; i++) {
        EQUAL(fi_close(&shared->fid), -FI_EBUSY);
        OK(fi_close(&eps[i]->fid));
    }
    OK(fi_close(&shared->fid));
}

CASE(a_receive_takes_the_completion_levels_that_apply_to_it) {
    open_pair((struct options){0});
    uint64_t levels[] = {FI_TRANSMIT_COMPLETE, FI_DELIVERY_COMPLETE};
    for (size_t i = 0; i < COUNT(levels); i++) {
        char got[2] = "";
        OK(fi_recvmsg(b.ep, &(struct fi_msg){&(struct iovec){got, 1}, NULL, 1, OTHER, CTX(1), 0}, levels[i]));
        OK(fi_trecvmsg(b.ep, &(struct fi_msg_tagged){&(struct iovec){got + 1, 1}, NULL, 1, OTHER, 0, 0, CTX(2), 0}, levels[i]));
        OK(fi_inject(a.ep, "x", 1, OTHER));
        OK(fi_tinject(a.ep, "y", 1, OTHER, 0));
        success(&b, CTX(1));
        success(&b, CTX(2));
        OK(memcmp(got, "xy", 2));
    }
}
