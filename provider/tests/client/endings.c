/* Work that ends early, and peers that go: nothing is lost, waits for ever or fails in silence. */
#include "client.h"

#include <unistd.h>

CASE(a_transmit_complete_send_to_a_full_endpoint_fails) {
    open_node(&a, (struct options){0});
    setenv("FI_SELVEDGE_CONNECTIONS", "1", 1);
    open_node(&b, (struct options){0});
    unsetenv("FI_SELVEDGE_CONNECTIONS");
    struct node first = {0};
    open_node(&first, (struct options){.progress = FI_PROGRESS_AUTO});
    struct fi_msg message = {.addr = introduce(b.ep, first.av)};
    OK(fi_sendmsg(first.ep, &message, FI_DELIVERY_COMPLETE));
    success(&first, NULL);

    message.addr = introduce(b.ep, a.av);
    OK(fi_sendmsg(a.ep, &message, FI_TRANSMIT_COMPLETE));
    failure(&a, NULL, FI_EHOSTUNREACH);
    close_node(&first);
}

CASE(an_unexpected_message_outlives_the_removal_of_its_sender) {
    open_pair((struct options){0});
    char got[5] = "";
    struct fi_msg message = {&(struct iovec){"kept", 4}, NULL, 1, OTHER, NULL, 0};
    OK(fi_sendmsg(a.ep, &message, FI_DELIVERY_COMPLETE));
    success(&a, NULL);
    OK(fi_av_remove(b.av, &(fi_addr_t){OTHER}, 1, 0));
    OK(fi_recv(b.ep, got, 4, NULL, FI_ADDR_UNSPEC, NULL));
    success(&b, NULL);
    OK(strcmp(got, "kept"));
}

CASE(closing_discards_an_unmatched_send_without_lingering) {
    static char large[1 << 20];
    setenv("FI_SELVEDGE_LINGER", "60s", 1);
    open_two((struct options){0}, (struct options){.progress = FI_PROGRESS_AUTO});
    OK(fi_send(a.ep, large, sizeof large, NULL, OTHER, NULL));
    settle();
    double before = now_ms();
    OK(fi_close(&a.ep->fid));
    a.ep = NULL;
    TRUE(now_ms() - before < PATIENCE_MS);
    EQUAL(fi_cq_read(a.cq, &(struct fi_cq_tagged_entry){0}, 1), -FI_EAGAIN);
}

CASE(a_lost_peer_is_reported_on_standard_error_once) {
    open_pair((struct options){0});
    settle();
    for (int i = 0; i < 3; i++) OK(fi_recv(a.ep, NULL, 0, NULL, OTHER, NULL));
    FILE *log = tmpfile();
    int terminal = dup(STDERR_FILENO);
    TRUE(log && dup2(fileno(log), STDERR_FILENO) >= 0);
    close_node(&b);
    for (int i = 0; i < 3; i++) failure(&a, NULL, FI_ECONNRESET);
    TRUE(dup2(terminal, STDERR_FILENO) >= 0 && close(terminal) == 0);
    rewind(log);
    int reports = 0;
    for (char line[1024]; fgets(line, sizeof line, log);) reports += strstr(line, "selvedge") && strstr(line, "lost");
    EQUAL(reports, 1);
    OK(fclose(log));
}
