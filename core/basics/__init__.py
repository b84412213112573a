"""What every layer uses: errors, settings, hashes, random streams and intervals."""
