"""The stand-in for Pulumi's Google provider."""
