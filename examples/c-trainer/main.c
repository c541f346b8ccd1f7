/* The command line: spec/launching.md. */
#include <signal.h>
#include <stdio.h>
#include <string.h>

#include "process.h"
#include "train.h"

static const char USAGE[] = "usage: c-trainer [...] Socket IP:PORT TEMP_DIR [0|1]\n"
                            "       c-trainer [...] SharedMemory TASK_DIR -g GUID\n"
                            "       c-trainer [...] SharedMemory GUID 1 CONFIG_FILE\n"
                            "       c-trainer --listen IP:PORT\n";

static bool is(const char *argument, const char *word)
{
    return !strcmp(argument, word);
}

/* Every release puts the transport's arguments last, and nothing before them matters here. Reading
 * from the end passes over the empty argument (LAUNCH-ARGUMENTS) and a task called "Socket", and
 * never takes a GUID that starts with '-' for an option. Paths stay bytes (LAUNCH-PATHS). */
static const Transport *open_transport(Config *config, int argc, char **argv)
{
    char **end = argv + argc;
    if (argc == 3 && is(argv[1], "--listen"))
        return socket_open(config, argv[2]); /* Started by hand, so the parent is no game. */
    watch_parent();
    if (argc > 3 && is(end[-3], "Socket"))
        return socket_open(config, end[-2]);
    if (argc > 4 && is(end[-4], "Socket")) /* 5.5 */
        return socket_open(config, end[-3]);
    if (argc > 4 && is(end[-4], "SharedMemory") && is(end[-2], "-g"))
        return shm_attach(config, end[-1], end[-3], false);
    if (argc > 4 && is(end[-4], "SharedMemory") && is(end[-2], "1")) /* 5.5 */
        return shm_attach(config, end[-3], end[-1], true);
    return NULL;
}

int main(int argc, char **argv)
{
    static Config config;
    signal(SIGPIPE, SIG_IGN); /* A game may close in the middle of a set (END-STOP). */
    const Transport *game = open_transport(&config, argc, argv);
    if (game)
        train(&config, game);
    fputs(USAGE, stderr);
    return 2;
}
