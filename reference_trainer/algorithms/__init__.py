"""The learning itself: buffers in, gradients and new weights out. Nothing here talks to a game."""
