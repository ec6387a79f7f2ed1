"""Which networks may exist? Blocks, YOLO spaces, reference networks and the supernet."""
