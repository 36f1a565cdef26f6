"""What a host tells the supervisor and the user: heartbeats, the log and usage."""
