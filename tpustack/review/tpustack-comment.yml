# Written by `tpustack init --github`. This can write comments, so it runs only the default branch's code.
# Never check out or run the pull request here.
name: tpustack comment

on:
  workflow_run:
    workflows: [tpustack review]
    types: [completed]

permissions: {}

concurrency:
  group: tpustack-comment-${{ github.event.workflow_run.head_repository.id }}-${{ github.event.workflow_run.head_branch }}

jobs:
  comment:
    if: >-
      github.event.workflow_run.event == 'pull_request' &&
      contains(fromJSON('["success", "failure", "timed_out"]'), github.event.workflow_run.conclusion)
    runs-on: ubuntu-latest
    timeout-minutes: 10
    permissions:
      actions: read
      contents: read
      pull-requests: write
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: python -m pip install --quiet --no-compile --requirement .github/tpustack/requirements.txt
      - uses: actions/download-artifact@v8
        continue-on-error: true # the comment then says that the review did not finish
        with:
          name: tpustack-review
          path: ${{ runner.temp }}/review # away from anything that runs
          run-id: ${{ github.event.workflow_run.id }}
          github-token: ${{ github.token }}
      - run: tpustack review --post "$RUNNER_TEMP/review/review.json"
        env:
          GITHUB_TOKEN: ${{ github.token }}
