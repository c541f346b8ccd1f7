#ifndef LEARN_H
#define LEARN_H

#include "config.h"

/* Makes one update of the snapshots in config->networks. */
void learn(Config *config, const Buffer *buffer);

#endif
