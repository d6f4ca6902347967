/* Cards on one board, joined by a wire that loses every 13th datagram. Port n is at 10.0.0.n:n. */

#include "board.h"

enum { PORTS = 6 };

struct port {
    SelvedgeCard *card;
    struct { uint8_t bytes[1400]; size_t len; unsigned from; } queue[16];
    unsigned head, tail;
    /* How often each reason for dropping a datagram was given. */
    unsigned discards[8];
};

extern struct port ports[PORTS];
/* The time that `step` gives the cards. */
extern uint64_t now;
/* Unless it is null, it sees each datagram, and may change it. */
extern void (*tap)(uint8_t *bytes, size_t len);

SelvedgeSocket socket_of(unsigned port);
bool wire_send(void *port, const SelvedgeSocket *to, const uint8_t *bytes, size_t len);
size_t wire_receive(void *port, SelvedgeSocket *from, uint8_t *bytes, size_t room);
bool always(void *context, const SelvedgeSocket *peer);
bool never(void *context, const SelvedgeSocket *peer);

/* A setup for a card on a port. */
SelvedgeSetup setup_for(unsigned port);
/* Opens a card in place of the one that its port had. */
SelvedgeCard *open_card(SelvedgeSetup setup);
uint64_t peer_at(SelvedgeCard *card, unsigned port);

/* Has every card make progress, `count` times. */
void step(int count);
SelvedgeCompletion await(SelvedgeCard *card);
void post(SelvedgeCard *card, SelvedgeWork work);
SelvedgeCompletion call(SelvedgeCard *card, SelvedgeWork work);
bool has_completion(SelvedgeCard *card);
bool contains(const void *bytes, size_t len, const char *text);
/* Whether `selvedge_error` has these words. */
bool error_says(const char *words);

#define WORK(...) ((SelvedgeWork){__VA_ARGS__})
#define SAME(bytes, text) (__builtin_memcmp(bytes, text, sizeof(text) - 1) == 0)
