"""The making of training samples."""
