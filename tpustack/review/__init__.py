"""What a change does to a repository's stacks, and the comment that says so on its pull request."""
