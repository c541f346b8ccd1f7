#ifndef TRAIN_H
#define TRAIN_H

#include "transport.h"

/* Serves one game, from its initial networks to Complete. */
_Noreturn void train(Config *config, const Transport *game);

#endif
