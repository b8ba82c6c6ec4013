# Copy this to .github/workflows/, and set the repository variable JITONCE to what pip should install:
# git+ and the address of a clone of jitonce. Your workloads go in workloads/.
name: jitonce

on:
  pull_request:
  schedule:
    - cron: "0 5 * * 1"

permissions:
  contents: read

jobs:
  compare:
    runs-on: ubuntu-latest
    env:
      JITONCE: ${{ vars.JITONCE }}
      BASE: ${{ github.event.pull_request.base.sha }}
    steps:
      - uses: actions/checkout@v7
        with:
          fetch-depth: 0
      - uses: actions/setup-python@v7
        with:
          python-version: "3.12"
      - run: pip install --editable . "${JITONCE:?set the repository variable JITONCE}"
      - name: This pull request against its base
        if: github.event_name == 'pull_request'
        run: jitonce compare "$BASE" . workloads/ --format markdown >> "$GITHUB_STEP_SUMMARY"
      # Side A has the JAX that your project installs. Pin it, or both sides will have the newest.
      - name: The newest JAX against yours
        if: github.event_name == 'schedule'
        run: jitonce compare . jax==latest workloads/ --with . --format markdown >> "$GITHUB_STEP_SUMMARY"
