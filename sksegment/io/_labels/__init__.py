"""Convert the contents of label files to validated labels with consistent values."""
