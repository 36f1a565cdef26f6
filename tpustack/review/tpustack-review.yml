# Written by `tpustack init --github`. This runs the pull request's code, so it can write nothing:
# tpustack-comment.yml posts what it finds.
name: tpustack review

on: pull_request

permissions: {}

concurrency:
  group: tpustack-review-${{ github.event.pull_request.number }}
  cancel-in-progress: true

jobs:
  review:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    permissions:
      contents: read
      id-token: write # GitHub withholds this from a fork
    env:
      LIVE: ${{ vars.TPUSTACK_CI != '' && github.event.pull_request.head.repo.full_name == github.repository }}
    steps:
      - uses: actions/checkout@v7
        with:
          fetch-depth: 2 # the merge commit, and the base branch as its first parent
          submodules: recursive
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: python -m pip install --quiet --requirement .github/tpustack/requirements.txt
      - if: env.LIVE == 'true'
        uses: google-github-actions/auth@v3
        with:
          workload_identity_provider: ${{ fromJSON(vars.TPUSTACK_CI || '{}').provider }}
          service_account: ${{ fromJSON(vars.TPUSTACK_CI || '{}').account }}
      - name: tpustack review
        shell: bash
        env:
          PROJECT: ${{ fromJSON(vars.TPUSTACK_CI || '{}').project }}
          PULUMI_BACKEND_URL: ${{ fromJSON(vars.TPUSTACK_CI || '{}').state }}
        run: |
          if [ "$LIVE" = true ]; then set -- --live --project "$PROJECT"; fi
          tpustack review --base HEAD^1 --out "$RUNNER_TEMP/review.json" "$@" >>"$GITHUB_STEP_SUMMARY"
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v7
        with:
          name: tpustack-review
          path: ${{ runner.temp }}/review.json
          overwrite: true
          retention-days: 1
