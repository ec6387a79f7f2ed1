"""The detector: its head, label assignment, loss and box decoding."""
