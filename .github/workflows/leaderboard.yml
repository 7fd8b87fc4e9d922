# Checks a pull request's entries with the base branch's code. The pull request supplies data only.
name: Leaderboard

# pull_request_target takes this file from the base branch too, so a pull request cannot change its own check.
on:
  pull_request_target:
    paths: ["leaderboard/**"]

permissions:
  contents: read

jobs:
  verify:
    runs-on: ubuntu-latest
    env:
      PIP_EXTRA_INDEX_URL: https://download.pytorch.org/whl/cpu
    steps:
      - uses: actions/checkout@v4
        with:
          path: base
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.15"
      - run: pip install ./base
      - uses: actions/checkout@v4
        with:
          ref: refs/pull/${{ github.event.pull_request.number }}/merge
          path: proposed
          sparse-checkout: /leaderboard/
          sparse-checkout-cone-mode: false
          persist-credentials: false
      - name: Only maintainers record re-runs and add suites
        if: github.event.pull_request.head.repo.full_name != github.repository
        run: |
          for kept in reruns.json suites; do
            if [ -e "base/leaderboard/$kept" ] || [ -e "proposed/leaderboard/$kept" ]; then
              diff --brief --recursive --no-dereference "base/leaderboard/$kept" "proposed/leaderboard/$kept"
            fi
          done
      - run: dgap-bench leaderboard verify --leaderboard proposed/leaderboard
      - run: dgap-bench leaderboard build --check --leaderboard proposed/leaderboard
