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
      - uses: actions/checkout@v7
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
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
      - run: make measure-row JAX="$ROW" MACHINE=github
        env:
          ROW: ${{ matrix.row }}
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v7
        with:
          name: row-${{ matrix.row }}
          path: .asv/results
          include-hidden-files: true

  # Two jobs seldom get the same processor, so all the releases are timed in this one.
  history:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
      - run: make history HISTORY="$RUNNER_TEMP/history.json"
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v7
        with:
          name: releases
          path: ${{ runner.temp }}/history.json

  publish:
    needs: [measure, history]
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
      - uses: actions/checkout@v7
        with:
          fetch-depth: 0
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
      - uses: actions/download-artifact@v8
        with:
          path: ${{ runner.temp }}/rows
      - run: |
          git config user.name "github-actions[bot]"
          git config user.email "41898282+github-actions[bot]@users.noreply.github.com"
          make setup
          .venv/bin/python benchmarks/rows/history.py "$RUNNER_TEMP"/rows/row-* \
            --releases "$RUNNER_TEMP/rows/releases/history.json" --site "$RUNNER_TEMP/site"
          git push origin results
      - uses: actions/upload-pages-artifact@v5
        with:
          path: ${{ runner.temp }}/site
      - id: deploy
        uses: actions/deploy-pages@v5
