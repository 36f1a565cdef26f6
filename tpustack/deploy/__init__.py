"""From a stack file to what `pulumi up` needs: requests, uploads, machine descriptions and the checks before it."""
