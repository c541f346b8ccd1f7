#include "process.h"

#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

static pid_t parent;
static atomic_bool signalled;

void finish(const char *reason)
{
    fprintf(stderr, "c-trainer: %s\n", reason);
    _Exit(0); /* Not exit: its handlers would run under a learner that is still at work. */
}

void fail(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    fputs("c-trainer: error: ", stderr);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
    _Exit(1);
}

void watch_parent(void)
{
    parent = getppid();
}

void check_parent(void)
{
    /* An orphan is adopted, not always by process 1. */
    if (parent && getppid() != parent)
        finish("the process that launched this trainer has gone");
}

static void on_signal(int number)
{
    if (atomic_exchange(&signalled, true))
        _Exit(128 + number);
}

void watch_signals(void)
{
    struct sigaction action = {.sa_handler = on_signal};
    sigemptyset(&action.sa_mask);
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
}

bool asked_to_stop(void)
{
    return signalled;
}

void *resize(void *block, size_t size)
{
    block = realloc(block, size ? size : 1);
    if (!block)
        fail("no memory for %zu bytes", size);
    return block;
}

double seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

void sleep_ms(int ms)
{
    nanosleep(&(struct timespec){.tv_sec = ms / 1000, .tv_nsec = ms % 1000 * 1000000L}, NULL);
}
