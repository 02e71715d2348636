"""What every layer needs: configuration, files, caches, hardware and pixels."""
