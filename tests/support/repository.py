"""A project that is also a git repository."""

import subprocess

from tests.support.project import Project


class Repository(Project):
    def git(self, *arguments):
        who = ["-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
        subprocess.run(["git", *who, *map(str, arguments)], cwd=self.root, check=True, capture_output=True)

    def commit(self):
        """Make what is here the `main` that a change is compared with."""
        if not (self.root / ".git").exists():
            self.git("init", "--initial-branch=main")
        self.git("add", "--all")
        self.git("commit", "--message=base")
        return self
