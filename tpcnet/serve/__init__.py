"""An HTTP endpoint, and a page to try a photo."""
