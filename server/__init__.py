"""The relay: directory, mailboxes, blobs and quotas."""
