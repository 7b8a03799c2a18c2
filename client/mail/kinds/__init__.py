"""A file for each `Kind` of content, under its name. Its `apply` takes one that has arrived."""
