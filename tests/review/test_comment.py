"""The comment: what it holds, as a Markdown parser reads it, and its upkeep against a mock of GitHub's API."""

import itertools
import json
import re
import subprocess
import threading
import urllib.parse
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from tests.support.project import TPUSTACK
from tpustack.review import comment, github, report
from tpustack.review.report import Cost, Report, ResourceChange, StackReview
from tpustack.spec.problems import BadInput

BOT, SHA, HOME, FORK = "github-actions[bot]", "a" * 40, 1, 2
MARKDOWN = [
    "```",
    "````",
    "~~~",
    "`",
    "\n",
    "\r",
    "|",
    "</details>",
    "<img src=x>",
    "@all",
    "[a](b)",
    "#1",
    "\u2028",
    "\\",
]


def stack_with(text, lines=1):
    cost = Cost(hourly=1, worst_case=2, summary={text: text})
    texts = {key: [text] * lines for key in ("ends_runs", "notes", "problems")}
    changes = [ResourceChange(action="update", type=text, name=text, fields=[text])] * lines
    return StackReview(file=text, because=text, plan="live", after=cost, changes=changes, **texts)


def outside_code(markdown):
    tokens = MarkdownIt("commonmark").enable("table").parse(re.sub(r"<code>[\w./?-]+</code>", "", markdown))
    flat = (each for token in tokens for each in token.children or [token])
    return [(each.type, "" if each.type in ("fence", "code_inline") else each.content) for each in flat]


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(st.lists(st.sampled_from(MARKDOWN) | st.text(max_size=3), max_size=8).map("".join))
def test_a_users_text_is_never_markup(text):
    hostile, plain = (comment.render(Report(stacks=[stack_with(each)])) for each in (f"a{text}", "a"))
    assert outside_code(hostile) == outside_code(plain)


@pytest.mark.parametrize(("stacks", "lines", "text"), [(300, 1, "한" * 500), (2, 200, "`" * 500), (45, 3, "a" * 300)])
def test_a_huge_review_fits_and_says_what_is_left_out(stacks, lines, text):
    quiet = [stack_with(text, lines).model_copy(update={"ends_runs": []})] * stacks
    body = comment.render(Report(stacks=[*quiet, stack_with("last-but-urgent")]))
    assert len(body.encode()) <= 65_536
    assert "end a live run** or replace its machine, in `last-but-urgent`" in body
    assert "do not fit" in body
    assert body.count("<details") == body.count("</details>")


class GitHub(ThreadingHTTPServer):
    """The calls that we make, as GitHub's REST reference describes them."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.pulls, self.comments, self.writes, self.numbers = [], [], [], itertools.count(1)

    def open(self, number, repository=HOME, sha=SHA):
        label = f"{'lab' if repository == HOME else 'visitor'}:change"
        self.pulls.append({"number": number, "head": {"sha": sha, "label": label, "repo": {"id": repository}}})

    def add(self, pull, login, body):
        self.comments.append({"id": next(self.numbers), "pull": pull, "user": {"login": login}, "body": body})
        return self.comments[-1]

    def ours(self, pull=7):
        mine = (each for each in self.comments if (each["pull"], each["user"]["login"]) == (pull, BOT))
        return [each["body"] for each in mine if comment.MARKER in each["body"]]

    def answer(self, method, path, query, sent):
        if (method, path) == ("GET", "/pulls"):
            return 200, [each for each in self.pulls if each["head"]["label"] == query["head"]]
        if match := re.fullmatch(r"/issues/(\d+)/comments", path):
            if method == "POST":
                return 201, self.add(int(match[1]), BOT, sent["body"])
            return 200, [each for each in self.comments if each["pull"] == int(match[1])]
        (found,) = (each for each in self.comments if path == f"/issues/comments/{each['id']}")
        if method == "DELETE":
            self.comments.remove(found)
            return 204, None
        found["body"] = sent["body"]
        return 200, found


class Handler(BaseHTTPRequestHandler):
    def serve(self):
        url, token = urllib.parse.urlsplit(self.path), self.headers["Authorization"]
        sent = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        self.server.writes += [self.command] * (self.command != "GET")
        status, answer = 403, {"message": "Resource not accessible by integration"}
        if self.command == "GET" or token == "Bearer can-write":
            path, query = url.path.removeprefix("/repos/lab/experiments"), dict(urllib.parse.parse_qsl(url.query))
            status, answer = self.server.answer(self.command, path, query, sent)
        self.send_response(status)
        if isinstance(answer, list):
            size, page = min(int(query.get("per_page", 30)), 100), int(query.get("page", 1))
            if len(answer) > size * page:
                following = urllib.parse.urlencode(query | {"page": page + 1})
                self.send_header("Link", f'<http://{self.headers["Host"]}{url.path}?{following}>; rel="next"')
            answer = answer[size * (page - 1) : size * page]
        self.end_headers()
        self.wfile.write(b"" if answer is None else json.dumps(answer).encode())

    do_GET = do_POST = do_PATCH = do_DELETE = serve

    def log_message(self, *arguments):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    def finished(repository=HOME):
        source = {"id": repository, "owner": {"login": "lab" if repository == HOME else "visitor"}}
        run = {"head_sha": SHA, "head_branch": "change", "head_repository": source, "pull_requests": []}
        event = {"workflow_run": run, "repository": {"id": HOME, "full_name": "lab/experiments"}}
        (tmp_path / "event.json").write_text(json.dumps(event))

    with GitHub() as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("GITHUB_API_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("GITHUB_EVENT_PATH", str(tmp_path / "event.json"))
        monkeypatch.setenv("GITHUB_TOKEN", "can-write")
        server.finished = finished
        finished()
        yield server
        server.shutdown()


def costing(hourly, **more):
    costs = {"before": Cost(hourly=8, worst_case=16), "after": Cost(hourly=hourly, worst_case=16)}
    return Report(stacks=[StackReview(file="Pulumi.a.yaml", because="It changed.", plan="live", **costs)], **more)


def test_one_comment_is_kept_up_to_date_among_many_others(hub):
    hub.open(7)
    hub.add(7, "visitor", f"{comment.MARKER} not ours")
    for _ in range(120):
        hub.add(7, BOT, "another workflow's")
    github.post(Report(), print)
    assert not hub.writes
    github.post(costing(9.6), print)
    github.post(costing(9.6), print)
    assert hub.writes == ["POST"]
    assert "`$8.00` → `$9.60` | `$16.00` |" in hub.ours()[0]
    hub.add(7, BOT, hub.ours()[0])
    for review, said in ((costing(12), "`$12.00`"), (None, "did not finish"), (Report(), "affects no stack")):
        github.post(review, print)
        (body,) = hub.ours()
        assert said in body
    assert len(hub.comments) == 122
    assert hub.comments[0]["body"].endswith("not ours")


def test_a_fork_can_neither_pick_the_pull_request_nor_claim_live_state(hub, tmp_path):
    hub.open(7, FORK)
    hub.open(8)
    hub.finished(FORK)
    (tmp_path / "review.json").write_text(costing(9.6, pull_request=8).model_dump_json())
    done = subprocess.run([TPUSTACK, "review", "--post", "review.json"], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "Commented on #7.\n")
    (body,) = hub.ours(7)
    assert "not compared with live state" in body
    assert "from a fork" in body
    assert not hub.ours(8)


def test_only_the_pull_request_that_was_reviewed_at_its_latest_commit_is_told(hub):
    hub.open(6, sha="b" * 40)
    hub.open(7)
    hub.open(8)
    github.post(costing(1, pull_request=7), print)
    assert [each["pull"] for each in hub.comments] == [7]
    del hub.pulls[1:]
    github.post(costing(1, pull_request=6), print)
    assert hub.writes == ["POST"]


def test_a_read_only_token_or_another_event_is_explained(hub, tmp_path, monkeypatch):
    hub.open(7)
    monkeypatch.setenv("GITHUB_TOKEN", "read-only")
    with pytest.raises(BadInput, match=r"403.*pull-requests: write"):
        github.post(costing(1), print)
    (tmp_path / "event.json").write_text('{"pull_request": {}}')
    with pytest.raises(BadInput, match="workflow_run"):
        github.post(costing(1), print)
    monkeypatch.delenv("GITHUB_TOKEN")
    with pytest.raises(BadInput, match="needs GITHUB_TOKEN"):
        github.post(costing(1), print)


def test_what_is_not_a_report_is_not_read(tmp_path):
    valid, file = costing(1).model_dump_json(), tmp_path / "review.json"
    assert report.read(file) is None
    for content in (
        "[" * 9999,
        valid.replace('"live"', '"**safe**"'),
        valid.replace("8.0", "NaN"),
        valid + " " * (4 << 20),
    ):
        file.write_text(content)
        assert report.read(file) is None
    file.write_text(valid)
    assert report.read(file) == costing(1)
