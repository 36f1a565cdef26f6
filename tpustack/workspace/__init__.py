"""This computer: credentials, the Pulumi CLI, the rehearsal's process and the cache folders."""
