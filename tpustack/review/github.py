"""Keeps one comment on a pull request up to date, from a `workflow_run` event.

This holds a token that can write, so it runs from the default branch and treats the report as data. Which pull request
gets the comment follows from GitHub's own event, which a fork cannot write.
"""

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import requests
import urllib3

from tpustack.cloud.api import TIMEOUT_SECONDS, TRANSIENT
from tpustack.review import comment
from tpustack.review.report import Report
from tpustack.spec.problems import BadInput
from tpustack.workspace.progress import Say

AUTHOR = "github-actions[bot]"  # of whatever a workflow's own token writes
PAGE = 100
_VARIABLES = ("GITHUB_API_URL", "GITHUB_EVENT_PATH", "GITHUB_TOKEN")


class Repository:
    def __init__(self, address: str, token: str, name: str) -> None:
        self._url = f"{address.rstrip('/')}/repos/{name}"
        self._session = requests.Session()
        self._session.headers.update({"Authorization": f"Bearer {token}", "Accept": "application/vnd.github+json"})
        retries = urllib3.Retry(4, backoff_factor=0.5, status_forcelist=TRANSIENT, allowed_methods=None)
        self._session.mount(address, requests.adapters.HTTPAdapter(max_retries=retries))

    def _call(self, method: str, url: str, **given: Any) -> requests.Response:
        response = self._session.request(method, url, timeout=TIMEOUT_SECONDS, **given)
        response.raise_for_status()
        return response

    def _listed(self, path: str, **query: str) -> Iterator[dict[str, Any]]:
        page = self._call("GET", self._url + path, params={**query, "per_page": PAGE})
        yield from page.json()
        while "next" in page.links:
            page = self._call("GET", page.links["next"]["url"])
            yield from page.json()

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
            self._call("DELETE", f"{self._url}/issues/comments/{extra['id']}")
        if not ours and worth_starting:
            self._call("POST", f"{self._url}/issues/{pull}/comments", json={"body": body})
            return "Commented on"
        if ours and ours[0]["body"].strip() != body.strip():
            self._call("PATCH", f"{self._url}/issues/comments/{ours[0]['id']}", json={"body": body})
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
    except requests.RequestException as error:
        raise BadInput(f"GitHub refused: {error}. The job needs `permissions: pull-requests: write`.") from None
    if not pulls:
        say("The pull request has been closed or has a newer commit, so its comment is left alone.")
