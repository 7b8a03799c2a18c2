"""From the outbox into envelopes, and from envelopes into the store."""
