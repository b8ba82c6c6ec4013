# Copy this to .github/workflows/. Your benchmarks go in workloads/, with a requirements.txt that
# names `jitonce[bench] @ git+ADDRESS`, with the address of a clone, and whatever else they need.
name: jitonce

on:
  pull_request:
    types: [opened, synchronize, reopened, edited] # an edit of the description can accept a change
  schedule:
    - cron: "0 5 * * 1"

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  compare:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v7
        with:
          fetch-depth: 2 # the merge commit and its parents
      - uses: actions/setup-python@v7
        with:
          python-version: "3.12"
      - run: pip install --editable . --requirement workloads/requirements.txt

      # Each line "jitonce-accept: NAME[:KEY]" of the description marks a change as intended.
      - name: This pull request against the branch that it goes into
        if: github.event_name == 'pull_request'
        env:
          DESCRIPTION: ${{ github.event.pull_request.body }}
        run: |
          mapfile -t accepted < <(perl -0ne 's/<!--.*?-->|[\r`]//gs;
            print "--accept=$_\n" for /^[-* ]*jitonce-accept: *(.*\S)/gm' <<<"$DESCRIPTION")
          jitonce compare HEAD^1 . workloads/ "${accepted[@]}" \
            --format markdown --output "$GITHUB_STEP_SUMMARY"

      - name: The newest JAX against yours, or against the one before it
        if: github.event_name == 'schedule'
        run: |
          outdated=$(pip list --outdated)
          if grep -q '^jax ' <<<"$outdated"; then base=.; else base=jax==previous; fi
          jitonce compare "$base" jax==latest workloads/ --with . \
            --format markdown --output "$GITHUB_STEP_SUMMARY"
