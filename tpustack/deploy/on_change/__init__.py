"""`onChange`: what `pulumi up` does when the job has changed and paid work is at stake."""
