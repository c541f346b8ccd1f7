"""`lakit check-engine`: lakit acts as the trainer for one run of a game, and judges the game."""
