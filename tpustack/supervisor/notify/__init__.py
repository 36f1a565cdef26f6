"""Messages to people: what to say, the outbox, and the webhook."""
