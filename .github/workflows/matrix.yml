name: version matrix

on:
  schedule:
    - cron: "17 3 * * 1"
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: version-matrix

jobs:
  rows:
    runs-on: ubuntu-latest
    outputs:
      rows: ${{ steps.list.outputs.rows }}
    steps:
      - uses: actions/checkout@v4
      - id: list
        run: echo "rows=$(jq -c '[.include[].env.JAX] + ["latest"]' asv.conf.json)" >> "$GITHUB_OUTPUT"

  measure:
    needs: rows
    runs-on: ubuntu-latest
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        row: ${{ fromJSON(needs.rows.outputs.rows) }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: make measure-row JAX="$ROW" MACHINE=github
        env:
          ROW: ${{ matrix.row }}
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: row-${{ matrix.row }}
          path: .asv/results
          include-hidden-files: true

  publish:
    needs: measure
    if: ${{ !cancelled() }}
    runs-on: ubuntu-latest
    permissions:
      contents: write
      pages: write
      id-token: write
    environment:
      name: github-pages
      url: ${{ steps.deploy.outputs.page_url }}
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: actions/download-artifact@v4
        with:
          pattern: row-*
          path: ${{ runner.temp }}/rows
      - run: |
          git config user.name "github-actions[bot]"
          git config user.email "41898282+github-actions[bot]@users.noreply.github.com"
          make setup
          .venv/bin/python benchmarks/rows/history.py "$RUNNER_TEMP"/rows/row-* --site "$RUNNER_TEMP/site"
          git push origin results
      - uses: actions/upload-pages-artifact@v3
        with:
          path: ${{ runner.temp }}/site
      - id: deploy
        uses: actions/deploy-pages@v4
