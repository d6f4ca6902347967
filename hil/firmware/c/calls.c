/* Runs the tests of the library's calls, between cards on one board. */

#include "wire.h"

void test_messages(SelvedgeCard *a, SelvedgeCard *b), test_accesses(SelvedgeCard *a, SelvedgeCard *b);
void test_groups(void), test_networks(void);

int main(void) {
    selvedge_set_hooks(0, fail);
    SelvedgeCard *a = open_card(setup_for(1)), *b = open_card(setup_for(2));
    report_stack("`selvedge_open_network`");
    test_messages(a, b);
    test_accesses(a, b);
    report_stack("Handshakes, messages and accesses on a network");
    test_groups();
    test_networks();
    return 0;
}
