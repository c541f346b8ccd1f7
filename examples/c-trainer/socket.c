/* The socket transport: spec/socket.md. */
#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "process.h"
#include "transport.h"

enum { CONFIG = 1, EXPERIENCE, TRAINED_NETWORK, INITIAL_NETWORK, COMPLETE, STOP, PING };
enum { MAX_CALLERS = 64, POLL_MS = 200 };

/* A reset can take the place of Stop, so a closed connection is no failure (END-STOP). */
static const char CLOSED[] = "the game has closed the connection";
static const char STOPPED[] = "the game has stopped training";

static int game = -1;

static bool try_again(void)
{
    return errno == EAGAIN || errno == EWOULDBLOCK || errno == EINTR;
}

/* Sleeps in the kernel, so a long wait costs nothing (TIME-IDLE). */
static void wait_for(short event)
{
    poll(&(struct pollfd){.fd = game, .events = event}, 1, POLL_MS);
    check_parent();
}

/* Takes the bytes in whatever pieces they come (SOCK-SPLIT). */
static void read_bytes(void *into, size_t size)
{
    for (char *p = into; size;) {
        ssize_t got = recv(game, p, size < 1 << 30 ? size : 1 << 30, 0);
        if (got > 0) {
            p += got;
            size -= (size_t)got;
        } else if (got < 0 && try_again()) {
            wait_for(POLLIN);
        } else {
            finish(CLOSED); /* END-NO-SPIN */
        }
    }
}

static int read_int(void)
{
    int32_t value;
    read_bytes(&value, sizeof value);
    return value;
}

static void expect(int wanted)
{
    unsigned char signal;
    read_bytes(&signal, 1);
    if (signal == STOP)
        finish(STOPPED);
    if (signal != wanted)
        fail("the game sent signal %d where %d was due", signal, wanted);
}

static void check_game(void)
{
    unsigned char signal;
    ssize_t got = recv(game, &signal, 1, MSG_PEEK);
    if (got == 0 || (got < 0 && !try_again()))
        finish(CLOSED);
    if (got == 1 && signal == STOP)
        expect(STOP);
    check_parent();
}

/* Only the main thread writes, so no Ping can land inside a message (SOCK-PING-BETWEEN). */
static void write_bytes(const void *from, size_t size)
{
    for (const char *p = from; size;) {
        ssize_t sent = send(game, p, size < 1 << 30 ? size : 1 << 30, 0);
        if (sent >= 0) {
            p += sent;
            size -= (size_t)sent;
        } else if (try_again()) {
            wait_for(POLLOUT);
            check_game();
        } else {
            finish(CLOSED);
        }
    }
}

static void receive_network(Config *config)
{
    expect(INITIAL_NETWORK);
    Network *network = config_new_network(config, read_int());
    read_bytes(network->snapshot, network->size);
}

static Buffer *receive_buffer(Config *config)
{
    expect(EXPERIENCE);
    if (!config->is_5_5)
        read_int(); /* The version that played. With no set queued, it is the last one sent. */
    Buffer *buffer = config_buffer(config, read_int());
    int episodes = read_int();
    buffer_resize(buffer, episodes, read_int());
    for (int i = 0; i < buffer->array_count; i++)
        read_bytes(buffer->arrays[i].rows, buffer->arrays[i].size);
    return buffer;
}

static char *append(char *end, const void *from, size_t size)
{
    memcpy(end, from, size);
    return end + size;
}

/* Every network in id order, under one version, in one write (REPLY-ORDER, REPLY-VERSION, SOCK-SET-WHOLE). */
static void send_set(const Config *config, int version)
{
    size_t room = 0;
    for (int id = 0; id < config->network_count; id++)
        room += 9 + config->networks[id].size;
    char *set = resize(NULL, room), *end = set;
    for (int32_t id = 0; id < config->network_count; id++) {
        *end++ = TRAINED_NETWORK;
        end = append(end, &id, 4);
        if (!config->is_5_5)
            end = append(end, &(int32_t){version}, 4);
        end = append(end, config->networks[id].snapshot, config->networks[id].size);
    }
    write_bytes(set, (size_t)(end - set));
    free(set);
}

static void send_ping(void)
{
    write_bytes(&(char){PING}, 1);
}

static void send_complete(int times)
{
    char signals[MAX_NETWORKS];
    memset(signals, COMPLETE, sizeof signals);
    write_bytes(signals, (size_t)times);

    /* Only the game's close, or its Stop, shows that an exit is safe (END-NO-RACE, END-LINGER). */
    char unwanted[4096];
    ssize_t got;
    while ((got = recv(game, unwanted, sizeof unwanted, 0)) > 0 ? unwanted[0] != STOP : got < 0 && try_again())
        wait_for(POLLIN);
}

static int listen_on(const char *address)
{
    struct sockaddr_in where = {.sin_family = AF_INET};
    char host[16], rest;
    int port;
    if (sscanf(address, "%15[0-9.]:%5d%c", host, &port, &rest) != 2 || port < 1 || port > 65535 ||
        inet_pton(AF_INET, host, &where.sin_addr) != 1) /* SEC-ADDRESS */
        fail("%s is not an IPv4 address and port", address);
    where.sin_port = htons((uint16_t)port);

    /* The last run's connection may still be in TIME_WAIT on this port (LAUNCH-READY). */
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    if (listener < 0 || setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) ||
        bind(listener, (struct sockaddr *)&where, sizeof where) || listen(listener, MAX_CALLERS) ||
        fcntl(listener, F_SETFL, O_NONBLOCK))
        fail("cannot listen on %s: %s", address, strerror(errno));
    return listener;
}

/* A game may be silent for any time, just like a port scanner. So every caller is kept until one
 * of them begins as a game does (SOCK-STRANGERS). */
static int find_game(int listener)
{
    struct pollfd open[1 + MAX_CALLERS] = {{.fd = listener, .events = POLLIN}};
    int count = 1;
    for (;;) {
        check_parent();
        open[0].events = count <= MAX_CALLERS ? POLLIN : 0;
        if (poll(open, (nfds_t)count, POLL_MS) <= 0)
            continue;
        for (int i = count - 1; i > 0; i--) {
            if (!open[i].revents)
                continue;
            int caller = open[i].fd;
            open[i] = open[--count];
            unsigned char signal;
            if (recv(caller, &signal, 1, MSG_PEEK) == 1 && (signal == CONFIG || signal == STOP)) {
                /* With the listener closed too, no second game can disturb this one (SOCK-GAMES). */
                while (count)
                    close(open[--count].fd);
                return caller;
            }
            close(caller);
        }
        int caller = open[0].revents ? accept(listener, NULL, NULL) : -1;
        if (caller >= 0) {
            fcntl(caller, F_SETFL, O_NONBLOCK);
            open[count++] = (struct pollfd){.fd = caller, .events = POLLIN};
        }
    }
}

const Transport *socket_open(Config *config, const char *address)
{
    static const Transport transport = {receive_network, receive_buffer, send_set,
                                        send_ping,       send_complete,  check_game};
    game = find_game(listen_on(address));
    /* Or the tail of a set would wait for an acknowledgement, with the editor frozen. */
    setsockopt(game, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));

    expect(CONFIG);
    int length = read_int();
    if (length < 0 || length > JSON_MAX_BYTES)
        fail("the config claims %d bytes", length);
    char *text = resize(NULL, (size_t)length + 1);
    read_bytes(text, (size_t)length);
    text[length] = 0;

    /* 5.5 has the trainer config's keys at the top. */
    Json root = json_parse(text, (size_t)length), trainer = json_get(root, "TrainerSettings");
    config_read(config, root, trainer ? trainer : root);
    return &transport;
}
