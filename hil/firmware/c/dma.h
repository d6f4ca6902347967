/* A model of a DMA engine and of the cache beside it. It fails at a call that breaks the contract. */

#include "board.h"

/* The engine reaches these bytes of the card's and of a host's. A list fails while `*is_broken`. */
SelvedgeDma dma_between(SelvedgeBuffer card, SelvedgeBuffer host, volatile uint32_t *is_broken);
SelvedgeCache dma_cache(void);
/* The bytes that it has moved each way. */
extern size_t dma_moved[2];
