/* Names, address vectors, events, and the errors for misuse. */
#include "client.h"

#include <netinet/in.h>

CASE(nothing_closes_before_what_refers_to_it) {
    open_pair((struct options){.counted = FI_SEND, .events = true});
    char byte;
    OK(fi_recv(a.ep, &byte, 1, NULL, FI_ADDR_UNSPEC, NULL));
    void *objects[] = {a.fabric, a.domain, a.av, a.cq, a.eq, a.counter};
    for (size_t i = 0; i < COUNT(objects); i++) EQUAL(fi_close(objects[i]), -FI_EBUSY);
    settle();
    OK(fi_close(&a.ep->fid));
    a.ep = NULL;
    EQUAL(fi_cq_read(a.cq, &(struct fi_cq_tagged_entry){0}, 1), -FI_EAGAIN);
}

CASE(an_endpoint_says_what_it_lacks_and_refuses_the_wrong_object) {
    open_pair((struct options){0});
    struct fid_ep *ep;
    char name[64];
    size_t len = 1;
    OK(fi_endpoint(a.domain, a.info, &ep, NULL));
    EQUAL(fi_send(ep, "x", 1, NULL, OTHER, NULL), -FI_EOPBADSTATE);
    EQUAL(fi_getname(&ep->fid, name, &len), -FI_ETOOSMALL);
    EQUAL(len, 56);
    EQUAL(fi_enable(ep), -FI_ENOCQ);
    EQUAL(fi_ep_bind(ep, &a.domain->fid, 0), -FI_EINVAL);
    EQUAL(fi_ep_bind(ep, &a.ep->fid, 0), -FI_EINVAL);
    EQUAL(fi_ep_bind(ep, NULL, 0), -FI_EINVAL);
    EQUAL(fi_ep_bind(ep, &b.cq->fid, FI_RECV), -FI_EDOMAIN);
    EQUAL(fi_ep_bind(ep, &a.cq->fid, FI_RECV | FI_PEEK), -FI_EBADFLAGS);
    OK(fi_ep_bind(ep, &a.cq->fid, FI_RECV));
    EQUAL(fi_enable(ep), -FI_ENOCQ);
    OK(fi_ep_bind(ep, &a.cq->fid, FI_TRANSMIT));
    EQUAL(fi_enable(ep), -FI_ENOAV);
    OK(fi_ep_bind(ep, &a.av->fid, 0));
    EQUAL(fi_ep_bind(ep, &a.av->fid, 0), -FI_EINVAL);
    EQUAL(fi_recv(ep, name, 1, NULL, FI_ADDR_UNSPEC, NULL), -FI_EOPBADSTATE);
    OK(fi_enable(ep));
    EQUAL(fi_ep_bind(ep, &a.eq->fid, 0), -FI_EOPBADSTATE);
    OK(fi_close(&ep->fid));
}

CASE(bad_arguments_get_their_error_and_start_nothing) {
    open_pair((struct options){0});
    static char big[1 << 16];
    struct iovec nine[9] = {0};
    struct fi_msg message = {.addr = OTHER};
    struct fid_cq *cq;
    struct fid_cntr *counter;
    struct fid_mr *region;
    size_t len = 8;
    EQUAL(fi_sendmsg(a.ep, &message, 1ull << 62), -FI_EBADFLAGS);
    EQUAL(fi_sendmsg(a.ep, &message, FI_COMMIT_COMPLETE), -FI_EBADFLAGS);
    EQUAL(fi_recvmsg(a.ep, &message, FI_DISCARD), -FI_EBADFLAGS);
    EQUAL(fi_atomicmsg(a.ep, &(struct fi_msg_atomic){0}, FI_TAGGED), -FI_EBADFLAGS);
    EQUAL(fi_cancel(&a.ep->fid, NULL), -FI_EINVAL);
    EQUAL(fi_sendmsg(a.ep, NULL, 0), -FI_EINVAL);
    EQUAL(fi_send(a.ep, NULL, 1, NULL, OTHER, NULL), -FI_EINVAL);
    EQUAL(fi_send(a.ep, big, 1, NULL, 99, NULL), -FI_EINVAL);
    EQUAL(fi_send(a.ep, big, 1, NULL, FI_ADDR_UNSPEC, NULL), -FI_EINVAL);
    EQUAL(fi_recv(a.ep, big, 1, NULL, 99, NULL), -FI_EINVAL);
    EQUAL(fi_sendv(a.ep, nine, NULL, 9, OTHER, NULL), -FI_EINVAL);
    EQUAL(fi_inject(a.ep, big, a.info->tx_attr->inject_size + 1, OTHER), -FI_EMSGSIZE);
    EQUAL(fi_cq_sread(a.cq, big, 1, NULL, 0), -FI_EINVAL);
    EQUAL(fi_trywait(a.fabric, (struct fid *[]){&a.av->fid}, 1), -FI_EINVAL);
    EQUAL(fi_getopt(&a.ep->fid, FI_OPT_ENDPOINT, 999, big, &len), -FI_ENOPROTOOPT);
    EQUAL(fi_cq_open(a.domain, &(struct fi_cq_attr){.format = 99}, &cq, NULL), -FI_EINVAL);
    EQUAL(fi_cntr_open(a.domain, &(struct fi_cntr_attr){.flags = 1}, &counter, NULL), -FI_EBADFLAGS);
    EQUAL(fi_mr_reg(a.domain, big, 1, FI_REMOTE_READ, 0, 0, FI_RMA_PMEM, &region, NULL), -FI_EBADFLAGS);
    EQUAL(fi_listen((struct fid_pep *)a.ep), -FI_ENOSYS);
    EQUAL(fi_barrier(a.ep, 0, NULL), -FI_ENOSYS);
    EQUAL(fi_scalable_ep(a.domain, a.info, &(struct fid_ep *){0}, NULL), -FI_ENOSYS);
    settle();
}

CASE(a_vector_reuses_its_lowest_index_and_reports_each_bad_address) {
    open_pair((struct options){0});
    char names[2][56] = {0}, text[128];
    size_t len = sizeof names[1];
    fi_addr_t other = OTHER, inserted[2];
    int errors[2];
    OK(fi_av_lookup(a.av, OTHER, names[1], &len));
    EQUAL(introduce(b.ep, a.av), OTHER);
    for (int i = 0; i < 2; i++) OK(fi_av_remove(a.av, &other, 1, 0));
    EQUAL(fi_av_remove(a.av, &other, 1, 0), -FI_EINVAL);
    EQUAL(fi_inject(a.ep, "x", 1, OTHER), -FI_EINVAL);
    EQUAL(fi_av_insert(a.av, names, 2, inserted, FI_SYNC_ERR, errors), 1);
    TRUE(inserted[0] == FI_ADDR_NOTAVAIL && errors[0] == FI_EINVAL && inserted[1] == OTHER && !errors[1]);
    settle();

    EQUAL(fi_av_insertsym(a.av, "127.0.0.1", 1, "7000", 2, inserted, 0, NULL), 2);
    OK(fi_av_lookup(a.av, inserted[1], names[0], &len));
    len = sizeof text;
    OK(strcmp(fi_av_straddr(a.av, names[0], text, &len), "127.0.0.1:7001"));
}

CASE(a_socket_address_names_an_endpoint) {
    open_pair((struct options){.addr_format = FI_SOCKADDR_IN, .name = "127.0.0.1"});
    struct sockaddr_in name;
    size_t len = sizeof name;
    OK(fi_getname(&a.ep->fid, &name, &len));
    TRUE(name.sin_family == AF_INET && ntohl(name.sin_addr.s_addr) == INADDR_LOOPBACK && name.sin_port);
    settle();

    struct fid_ep *second;
    OK(fi_endpoint(a.domain, a.info, &second, NULL));
    OK(fi_ep_bind(second, &a.av->fid, 0));
    OK(fi_ep_bind(second, &a.cq->fid, FI_TRANSMIT | FI_RECV));
    OK(fi_setname(&second->fid, &name, len));
    EQUAL(fi_enable(second), -FI_EADDRINUSE);
    OK(fi_close(&second->fid));
}

CASE(a_lost_peer_fails_its_receives_and_is_one_event) {
    open_pair((struct options){.events = true, .wait = FI_WAIT_UNSPEC});
    settle();
    char byte;
    OK(fi_recv(a.ep, &byte, 1, NULL, OTHER, CTX(1)));
    close_node(&b);
    struct fi_eq_entry entry;
    uint32_t event;
    EQUAL(fi_eq_sread(a.eq, &event, &entry, sizeof entry, PATIENCE_MS, FI_PEEK), sizeof entry);
    TRUE(strstr(failure(&a, CTX(1), FI_ECONNRESET).err_data, "peer lost"));
    EQUAL(fi_eq_read(a.eq, &event, &entry, 1, 0), -FI_ETOOSMALL);
    EQUAL(fi_eq_read(a.eq, &event, &entry, sizeof entry, 0), sizeof entry);
    TRUE(event == FI_SHUTDOWN && entry.fid == &a.ep->fid && entry.data == OTHER);
    EQUAL(fi_eq_read(a.eq, &event, &entry, sizeof entry, 0), -FI_EAGAIN);
}
