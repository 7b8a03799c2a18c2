"""What mail does to an account. Everything here works in a transaction, with no socket."""
