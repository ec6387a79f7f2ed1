"""What is a chip? The device schema, its operator rules and the shipped device files."""
