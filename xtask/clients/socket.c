/* A bare loopback socket, `--provider tcp` or `udp`: one system call a message, and no matching.
 *
 * It serves `latency` and `rate`. UDP has no recovery, so a window must fit the socket's buffer. */
#include "bench.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <sys/uio.h>

static int fd;
static struct iovec receives[MAX_WINDOW];
static size_t posted;

const struct test fabric_tests[] = {{0}};

static int check(const char *call, int result) {
    if (result < 0) quit(EXIT_FAILURE, "%s: %m", call);
    return result;
}

#define CHECK(call, ...) check(#call, call(__VA_ARGS__))

void fabric_connect(void) {
    bool tcp = !strcmp(options.provider, "tcp");
    struct sockaddr_in own = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    socklen_t size = sizeof own;
    fd = CHECK(socket, AF_INET, tcp ? SOCK_STREAM : SOCK_DGRAM, 0);
    CHECK(bind, fd, (struct sockaddr *)&own, size);
    CHECK(getsockname, fd, (struct sockaddr *)&own, &size);
    bool listens = tcp && rank == 1;
    if (listens) CHECK(listen, fd, 1);
    show_card(&own, size);
    if (listens) fd = CHECK(accept, fd, NULL, NULL);
    else CHECK(connect, fd, (const struct sockaddr *)card_of(!rank), size);
    if (tcp) CHECK(setsockopt, fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
}

static size_t moved(ssize_t result) {
    if (result > 0) return result;
    if (result == 0) quit(EXIT_FAILURE, "the other rank hung up");
    if (errno != EAGAIN && errno != EINTR) quit(EXIT_FAILURE, "the socket failed: %m");
    return 0;
}

void post_send(int peer, const void *bytes, size_t size, uint64_t tag) {
    (void)peer, (void)tag;
    for (size_t done = 0; done < size;)
        done += moved(send(fd, (const char *)bytes + done, size - done, MSG_DONTWAIT));
}

void post_receive(int peer, void *bytes, size_t size, uint64_t tag) {
    (void)peer, (void)tag;
    receives[posted++] = (struct iovec){bytes, size};
}

void wait_all(void) {
    for (struct iovec *next = receives; posted; next++, posted--) {
        char *bytes = next->iov_base;
        for (size_t done = 0; done < next->iov_len;)
            done += moved(recv(fd, bytes + done, next->iov_len - done, MSG_DONTWAIT));
    }
}
