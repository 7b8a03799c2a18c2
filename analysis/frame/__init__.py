"""What every study shares: measure into one JSON file, then draw and report from that file."""
