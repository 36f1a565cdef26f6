"""Finding and removing a stack's resources without Pulumi's state."""
