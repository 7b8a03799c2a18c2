"""Give somebody the past, and take what somebody gives."""
