/* Every call of the header, among three processes. */
#define _GNU_SOURCE
#include <poll.h>
#include <pthread.h>
#include <selvedge.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define CHECK(condition) ((condition) ? (void)0 : fail(#condition, __LINE__))
/* Posts with `request` as the last argument, and gives the final status. */
#define RUN(call, ...) (call(self, __VA_ARGS__, &request), selvedge_wait(self, &request, SELVEDGE_FOREVER))
#define POST(...) RUN(selvedge_post, &(SelvedgeWork){__VA_ARGS__})
#define SAYS(words) (strstr(selvedge_error(), words) != NULL)

enum { RANKS = 3, LONG = 100000, THREADS = 3, MILLISECOND = 1000000 };

static SelvedgeEndpoint *self;
static __thread SelvedgeRequest request;
static uint64_t peers[RANKS], left, right, group;
static uint32_t rank, before;
static struct {
    pthread_barrier_t barrier;
    char addresses[RANKS][SELVEDGE_ADDRESS_CHARS];
} *shared;

static void fail(const char *condition, int line) {
    fprintf(stderr, "rank %u, line %d: %s is false. Last error: %s\n", rank, line, condition, selvedge_error());
    exit(1);
}

static void join(bool threads) {
    CHECK(selvedge_open(&(SelvedgeOptions){.threads = threads}, &self) == 0);
    pthread_barrier_wait(&shared->barrier);
    CHECK(selvedge_address(self, shared->addresses[rank], SELVEDGE_ADDRESS_CHARS) == 0);
    pthread_barrier_wait(&shared->barrier);
    for (int other = 0; other < RANKS; other++) CHECK(selvedge_add_peer(self, shared->addresses[other], peers + other) == 0);
    before = (rank + RANKS - 1) % RANKS, left = peers[before], right = peers[(rank + 1) % RANKS];
    CHECK(selvedge_open_group(self, 1, rank, peers, RANKS, &group) == 0);
}

static void meet(void) { CHECK(RUN(selvedge_barrier, group) == 0); }

/* Sends a word to the left, and returns that from the right. */
static uint64_t swap(uint64_t word) {
    CHECK(RUN(selvedge_send, left, NULL, 0, 99, word) == 0 && RUN(selvedge_receive, right, NULL, 0, 99, 0) == 0);
    return request.completion.data;
}

static void messages_keep_their_tags_data_and_bytes(uint64_t tag) {
    uint32_t *given = malloc(2 * LONG * sizeof *given), *taken = given + LONG;
    for (size_t count = 1; count <= LONG; count *= 10) {
        SelvedgeRequest receive = {.completion.context = 5};
        for (size_t nth = 0; nth < count; nth++) given[nth] = rank + nth;
        CHECK(selvedge_receive(self, SELVEDGE_ANY, taken, 4 * LONG, tag, 0xf, &receive) >= 0);
        CHECK(RUN(selvedge_send, right, given, 4 * count, tag | 3, count) == 0);
        CHECK(selvedge_wait(self, &receive, SELVEDGE_FOREVER) == 0);
        SelvedgeCompletion done = receive.completion;
        CHECK(done.context == 5 && done.peer == left && done.len == 4 * count && done.tag == (tag | 3) && done.data == count);
        for (size_t nth = 0; nth < count; nth++) CHECK(taken[nth] == before + nth);
    }
    free(given);
}

static void a_probe_sets_a_message_aside(void) {
    SelvedgeCompletion found;
    SelvedgeRequest send = {0};
    uint64_t claim;
    char text[4];
    SelvedgeWork matched = {.flags = SELVEDGE_MATCHED, .peer = right, .bytes = "abcdef", .len = 6, .tag = 7, .data = 8};
    CHECK(selvedge_post(self, &matched, &send) == SELVEDGE_PENDING);
    while (selvedge_probe(self, left, 7, 0, &found, &claim) == 0) selvedge_wait(self, NULL, MILLISECOND);
    CHECK(found.peer == left && found.len == 6 && found.tag == 7 && found.data == 8);
    CHECK(selvedge_probe(self, left, 7, 0, &found, NULL) == 0 && send.completion.status == SELVEDGE_PENDING);
    pthread_barrier_wait(&shared->barrier);
    CHECK(POST(.action = SELVEDGE_RECEIVE_CLAIMED, .claim = claim, .bytes = text, .len = 4) == SELVEDGE_TRUNCATED);
    CHECK(SAYS("longer") && memcmp(text, "abcd", 4) == 0 && selvedge_wait(self, &send, SELVEDGE_FOREVER) == 0);
}

static void receives_give_up(void) {
    struct timespec now;
    CHECK(selvedge_receive(self, left, NULL, 0, 8, 0, &request) == SELVEDGE_PENDING);
    CHECK(selvedge_wait(self, &request, MILLISECOND) == SELVEDGE_PENDING && selvedge_cancel(self, &request));
    CHECK(selvedge_wait(self, &request, SELVEDGE_FOREVER) == SELVEDGE_CANCELLED && !selvedge_cancel(self, &request));
    clock_gettime(CLOCK_MONOTONIC, &now);
    uint64_t soon = now.tv_sec * 1000000000ull + now.tv_nsec + MILLISECOND;
    CHECK(POST(.action = SELVEDGE_RECEIVE, .tag = 8, .deadline = soon) == SELVEDGE_TIMED_OUT && !request.completion.peer);
}

static int ended;

static void receive_again(SelvedgeRequest *done) {
    CHECK(done->completion.status == 0 && done->completion.data == (uint64_t)ended);
    if (++ended < 20 && selvedge_receive(self, left, NULL, 0, 9, 0, done) == SELVEDGE_DONE) receive_again(done);
}

static void an_event_loop_sleeps_and_callbacks_post(void) {
    SelvedgeRequest receive = {.on_end = receive_again};
    CHECK(selvedge_receive(self, left, NULL, 0, 9, 0, &receive) == SELVEDGE_PENDING);
    meet();
    usleep(20000 * rank);
    for (int nth = 0; nth < 20; nth++) CHECK(RUN(selvedge_send, right, NULL, 0, 9, nth) == 0);
    while (selvedge_progress(self), ended < 20) {
        struct pollfd watch = {selvedge_try_wait(self), POLLIN, 0};
        CHECK(watch.fd == SELVEDGE_TRY_AGAIN || poll(&watch, 1, 60000) == 1);
    }
    ended = 0;
}

static void accesses_reach_a_region(bool is_counted) {
    uint64_t *words = selvedge_allocate(4096), counter = 0, region, key, three = 3, pair[] = {9, 6}, seen[2], errors;
    float halves[] = {0.5, 1.5}, old[2];
    CHECK(!is_counted || selvedge_open_counter(self, &counter) == 0);
    CHECK(selvedge_register(self, words, 4096, SELVEDGE_MAY_READ | SELVEDGE_MAY_WRITE, counter, &region, &key) == 0);
    key = swap(key);
    CHECK(RUN(selvedge_write, right, &three, 8, key, 8) == 0);
#define ON(place) .peer = right, .key = key, .address = place
    CHECK(POST(.action = SELVEDGE_ADD, .bytes = &three, .len = 8, ON(0)) == 0);
    CHECK(POST(.action = SELVEDGE_FETCH_ADD, .bytes = &three, .len = 8, ON(0)) == 0 && request.completion.data == 3);
    CHECK(POST(.action = SELVEDGE_COMPARE_SWAP, .bytes = pair, .len = 16, ON(0)) == 0 && request.completion.data == 6);
#define FLOATS(what) .op = what, .type = SELVEDGE_F32, .bytes = halves, .len = 8, ON(16)
    CHECK(POST(.action = SELVEDGE_ATOMIC, FLOATS(SELVEDGE_OP_SUM)) == 0);
    CHECK(POST(.action = SELVEDGE_FETCH, FLOATS(SELVEDGE_OP_PRODUCT), .result = old) == 0 && old[1] == 1.5);
    CHECK(POST(.action = SELVEDGE_FETCH, FLOATS(SELVEDGE_OP_READ), .result = old) == 0 && old[1] == 2.25);
    CHECK(POST(.action = SELVEDGE_ATOMIC, FLOATS(SELVEDGE_OP_BIT_OR)) == SELVEDGE_INVALID);
    SelvedgeRange backwards[] = {{key, 8, 8}, {key, 0, 8}};
    CHECK(POST(.action = SELVEDGE_READ, .peer = right, .bytes = seen, .len = 16, .ranges = backwards, .range_count = 2) == 0);
    CHECK(seen[0] == 3 && seen[1] == 9 && RUN(selvedge_read, right, seen, 8, key, 0) == 0 && seen[0] == 9);
    CHECK(RUN(selvedge_read, right, seen, 8, key, 4090) == SELVEDGE_ACCESS_DENIED);
    CHECK(RUN(selvedge_read, right, seen, 8, key + 1, 0) == SELVEDGE_UNKNOWN_KEY && request.completion.peer == right);
    meet();
    CHECK(words[0] == 9 && words[1] == 3 && selvedge_remove_region(self, region) == 0);
    CHECK(!is_counted || (selvedge_read_counter(self, counter, seen, &errors) == 0 && seen[0] == 6));
    CHECK((!is_counted || selvedge_close_counter(self, counter) == 0) && selvedge_free(words) == 0);
    CHECK(selvedge_remove_region(self, region) == SELVEDGE_STALE && selvedge_free(words) == SELVEDGE_INVALID);
}

static void triggers_start_in_a_chain(void) {
    uint64_t first, second, sent;
    SelvedgeRequest count = {0}, send = {0};
    CHECK(!selvedge_open_counter(self, &first) && !selvedge_open_counter(self, &second) && !selvedge_open_counter(self, &sent));
    SelvedgeWork add = {.action = SELVEDGE_COUNT, .counter = second, .data = 5, .after = first, .threshold = 2};
    SelvedgeWork message = {.peer = right, .tag = 10, .counter = sent, .after = second, .threshold = 5};
    CHECK(selvedge_post(self, &add, &count) == SELVEDGE_PENDING && selvedge_post(self, &message, &send) == SELVEDGE_PENDING);
    CHECK(selvedge_add_to_counter(self, first, 1) == 0 && selvedge_wait_counter(self, sent, 1, MILLISECOND) == SELVEDGE_TIMED_OUT);
    CHECK(selvedge_add_to_counter(self, first, 1) == 0 && selvedge_wait_counter(self, sent, 1, SELVEDGE_FOREVER) == 0);
    CHECK(RUN(selvedge_receive, left, NULL, 0, 10, 0) == 0);
    CHECK(selvedge_wait(self, &count, SELVEDGE_FOREVER) == 0 && selvedge_wait(self, &send, SELVEDGE_FOREVER) == 0);
}

static void collectives_take_elements_and_blocks(void) {
    int32_t given[] = {rank, 10 + rank, 20 + rank}, taken[RANKS] = {0};
#define HAS(array, ...) (memcmp(array, (int32_t[]){__VA_ARGS__}, sizeof(int32_t[]){__VA_ARGS__}) == 0)
    CHECK(RUN(selvedge_allreduce, group, given, taken, 3, SELVEDGE_I32, SELVEDGE_OP_SUM) == 0 && HAS(taken, 3, 33, 63));
    CHECK(RUN(selvedge_reduce, group, given, rank == 1 ? taken : NULL, 3, SELVEDGE_I32, SELVEDGE_OP_MAX, 1) == 0);
    CHECK(RUN(selvedge_broadcast, group, taken, 3, SELVEDGE_I32, 1) == 0 && HAS(taken, 2, 12, 22));
    CHECK(RUN(selvedge_allgather, group, given + 1, taken, 1, SELVEDGE_I32) == 0 && HAS(taken, 10, 11, 12));
    CHECK(RUN(selvedge_reduce_scatter, group, given, taken, 1, SELVEDGE_I32, SELVEDGE_OP_MIN) == 0 && HAS(taken, 10 * rank));
    CHECK(RUN(selvedge_all_to_all, group, NULL, given, 1, SELVEDGE_I32) == 0 && HAS(given, 10 * rank, 10 * rank + 1, 10 * rank + 2));
    /* One in each narrow type, and then three. */
    uint16_t half = 0x3c00, brain = 0x3f80;
    CHECK(RUN(selvedge_allreduce, group, NULL, &half, 1, SELVEDGE_F16, SELVEDGE_OP_SUM) == 0 && half == 0x4200);
    CHECK(RUN(selvedge_allreduce, group, NULL, &brain, 1, SELVEDGE_BF16, SELVEDGE_OP_SUM) == 0 && brain == 0x4040);
    CHECK(RUN(selvedge_broadcast, group, taken, 1, SELVEDGE_I32, RANKS) == SELVEDGE_INVALID && SAYS("root"));
    CHECK(RUN(selvedge_broadcast, group, taken, SIZE_MAX, SELVEDGE_I32, 0) == SELVEDGE_EXCEEDS);
    CHECK(RUN(selvedge_allreduce, group, given, given + 1, 2, SELVEDGE_I32, SELVEDGE_OP_SUM) == SELVEDGE_INVALID);
    CHECK(RUN(selvedge_barrier, group + 1) == SELVEDGE_STALE);
}

static void bad_input_is_named(void) {
    SelvedgeEndpoint *other;
    uint64_t handle;
    char room[8];
    CHECK(selvedge_open(&(SelvedgeOptions){.settings = (const char *[]){"spinn", "1", NULL}}, &other) == SELVEDGE_INVALID);
    CHECK(SAYS("the nearest is `spin`") && strstr(selvedge_describe(SELVEDGE_COUNTER_ERRORS), "counter"));
    CHECK(selvedge_open(&(SelvedgeOptions){.settings = (const char *[]){"spin", NULL}}, &other) == SELVEDGE_INVALID);
    CHECK(selvedge_add_peer(self, "sv2:zz", &handle) == SELVEDGE_INVALID && SAYS("malformed address"));
    CHECK(selvedge_address(self, room, sizeof room) == SELVEDGE_INVALID);
    CHECK(RUN(selvedge_send, 12345, NULL, 0, 0, 0) == SELVEDGE_STALE && POST(.action = 77) == SELVEDGE_INVALID);
    CHECK(selvedge_open_group(self, 1, rank, peers, RANKS, &handle) == SELVEDGE_BUSY && SAYS("id 1"));
}

static void a_forked_child_is_refused(void) {
    int status;
    pid_t child = fork();
    if (child == 0) _exit(RUN(selvedge_send, right, NULL, 0, 0, 0) == SELVEDGE_INVALID && selvedge_progress(self) < 0 ? 0 : 1);
    CHECK(waitpid(child, &status, 0) == child && status == 0);
}

static void *exchange(void *number) { return messages_keep_their_tags_data_and_bytes(((uintptr_t)number + 1) << 8), NULL; }

static void threads_share_an_endpoint(void) {
    pthread_t threads[THREADS];
    for (uintptr_t nth = 0; nth < THREADS; nth++) CHECK(pthread_create(threads + nth, NULL, exchange, (void *)nth) == 0);
    collectives_take_elements_and_blocks();
    for (int nth = 0; nth < THREADS; nth++) CHECK(pthread_join(threads[nth], NULL) == 0);
}

static void a_death_is_named(void) {
    if (rank == 2) selvedge_close(self), exit(0);
    CHECK(RUN(selvedge_receive, peers[2], NULL, 0, 11, 0) < 0);
    CHECK(RUN(selvedge_barrier, group) < 0 && request.completion.data == 2 && request.completion.peer == peers[2]);
    CHECK(SAYS("member 2") && selvedge_close_group(self, group) == 0 && selvedge_remove_peer(self, peers[2]) == 0);
    CHECK(selvedge_receive(self, SELVEDGE_ANY, NULL, 0, 12, 0, &request) == SELVEDGE_PENDING);
    selvedge_close(self);
    CHECK(request.completion.status == SELVEDGE_CANCELLED);
}

int main(void) {
    pthread_barrierattr_t between;
    shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    pthread_barrierattr_init(&between), pthread_barrierattr_setpshared(&between, PTHREAD_PROCESS_SHARED);
    pthread_barrier_init(&shared->barrier, &between, RANKS);
    for (uint32_t other = 1; other < RANKS && !rank; other++) rank = fork() ? 0 : other;
    alarm(120);
    for (int threads = 0; threads < 2; threads++) {
        if (threads) selvedge_close(self);
        join(threads);
        messages_keep_their_tags_data_and_bytes(0x1000), a_probe_sets_a_message_aside(), receives_give_up();
        an_event_loop_sleeps_and_callbacks_post(), accesses_reach_a_region(false), accesses_reach_a_region(true);
        triggers_start_in_a_chain(), collectives_take_elements_and_blocks(), bad_input_is_named();
        a_forked_child_is_refused();
        if (threads) threads_share_an_endpoint();
        meet();
    }
    a_death_is_named();
    for (int status, other = 1; other < RANKS && !rank; other++) CHECK(wait(&status) > 0 && status == 0);
    if (!rank) puts("all correct");
}
