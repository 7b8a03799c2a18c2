"""Files on disk, with no store or relay."""
