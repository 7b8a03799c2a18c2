"""Who is in a group, and how that changes."""
