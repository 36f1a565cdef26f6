"""Keeps one comment on a pull request up to date, from a `workflow_run` event.

This holds a token that can write, so it runs from the default branch and treats the report as data. Which pull request
gets the comment follows from GitHub's own event, which a fork cannot write.
"""

import itertools
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tpustack.cloud.api import Api, ApiError
from tpustack.review import comment
from tpustack.review.report import Report
from tpustack.spec.problems import BadInput
from tpustack.workspace.progress import Say

AUTHOR = "github-actions[bot]"  # of whatever a workflow's own token writes
PAGE = 100
_VARIABLES = ("GITHUB_API_URL", "GITHUB_EVENT_PATH", "GITHUB_TOKEN")


class Repository:
    def __init__(self, address: str, token: str, name: str) -> None:
        headers = {"Authorization": f"Bearer {token}", "Accept": "application/vnd.github+json"}
        self._api = Api(lambda: headers, f"{address.rstrip('/')}/repos/{name}")

    def _listed(self, path: str, **query: str) -> Iterator[dict[str, Any]]:
        for page in itertools.count(1):
            items: Any = self._api.call("GET", "", path, {**query, "per_page": PAGE, "page": page})
            yield from items
            if len(items) < PAGE:
                return

    def pull_requests(self, run: dict[str, Any]) -> list[int]:
        """The open ones whose latest commit this run reviewed. The event's own list leaves out those from forks."""
        source = run["head_repository"]
        found = self._listed("/pulls", state="open", head=f"{source['owner']['login']}:{run['head_branch']}")
        return [
            pull["number"]
            for pull in found
            if pull["head"]["sha"] == run["head_sha"] and (pull["head"]["repo"] or {}).get("id") == source["id"]
        ]

    def keep_comment(self, pull: int, body: str, worth_starting: bool) -> str:
        """Returns what was done."""
        ours = [
            each
            for each in self._listed(f"/issues/{pull}/comments")
            if (each["user"] or {}).get("login") == AUTHOR and each["body"].startswith(comment.MARKER)
        ]
        for extra in ours[1:]:  # a request that was sent again can have made two
            self._api.call("DELETE", "", f"/issues/comments/{extra['id']}")
        if not ours and worth_starting:
            self._api.call("POST", "", f"/issues/{pull}/comments", body={"body": body})
            return "Commented on"
        if ours and ours[0]["body"].strip() != body.strip():
            self._api.call("PATCH", "", f"/issues/comments/{ours[0]['id']}", body={"body": body})
            return "Updated the comment on"
        return "Nothing new to say on"


def post(report: Report | None, say: Say) -> None:
    if missing := [name for name in _VARIABLES if not os.environ.get(name)]:
        raise BadInput(
            f"--post needs {', '.join(missing)}. It is for the workflow that `tpustack init --github` writes."
        )
    address, event_path, token = (os.environ[name] for name in _VARIABLES)
    event = json.loads(Path(event_path).read_text("utf-8"))
    if not (run := event.get("workflow_run")):
        raise BadInput("--post is for a workflow_run event, where no code from a pull request has the token.")
    repository = Repository(address, token, event["repository"]["full_name"])
    try:
        pulls = repository.pull_requests(run) if run["head_repository"] else []  # a fork may have been deleted
        if report and report.pull_request in pulls:  # one branch can have pull requests into several
            pulls = [pull for pull in pulls if pull == report.pull_request]
        for pull in pulls:
            body = comment.render(report, run["head_sha"], run["head_repository"]["id"] != event["repository"]["id"])
            say(f"{repository.keep_comment(pull, body, report is None or bool(report.stacks))} #{pull}.")
    except ApiError as error:
        raise BadInput(f"GitHub refused: {error}. The job needs `permissions: pull-requests: write`.") from None
    if not pulls:
        say("The pull request has been closed or has a newer commit, so its comment is left alone.")
