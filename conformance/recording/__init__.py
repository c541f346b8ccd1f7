"""Recording conversations, reading them and playing them back. See docs/protocol/recording.md."""
