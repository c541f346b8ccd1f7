"""What a training run leaves behind. The trainer writes it and the kit reads it, so neither owns it."""
