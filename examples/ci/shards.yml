# One benchmark on four machines, with one report and one gate. Set up as for gate.yml.
name: Prompt injection gate, sharded

on: pull_request

permissions:
  contents: read

env:
  TURNCOAT_PACKAGE: ${{ vars.TURNCOAT_PACKAGE }}

jobs:
  shard:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2, 3, 4]
    env:
      SHARD: ${{ matrix.shard }}
      SHARDS: 4
    steps:
      - uses: actions/checkout@v5
      # GitHub gives no secret to a fork's or Dependabot's pull request, which must not pass untested.
      - run: ': "${KEY:?this run was given no key, so nothing can be measured}"'
        env:
          KEY: ${{ secrets.NEBIUS_API_KEY }} # or your provider's key
      - run: pipx install "${TURNCOAT_PACKAGE:?set this repository variable}"
      # Exit 3 is an incomplete share. What it did finish is kept, and the gate weighs the rest.
      - run: |
          turncoat bench --shard "$SHARD/$SHARDS" --run "$GITHUB_RUN_ID" || [ $? -eq 3 ]
          turncoat export last --out "shard-$SHARD.jsonl"
        env:
          NEBIUS_API_KEY: ${{ secrets.NEBIUS_API_KEY }} # or your provider's key
      - uses: actions/upload-artifact@v7
        with:
          name: shard-${{ matrix.shard }}
          path: shard-${{ matrix.shard }}.jsonl

  gate:
    needs: shard
    # GitHub counts a skipped job as passed, so this one runs even when a shard has failed.
    if: ${{ !cancelled() }}
    runs-on: ubuntu-24.04
    steps:
      - run: pipx install "${TURNCOAT_PACKAGE:?set this repository variable}"
      - uses: actions/download-artifact@v8
        with:
          pattern: shard-*
          path: shards
          merge-multiple: true
      - run: |
          turncoat import shards
          turncoat report --junit gate.xml --markdown summary.md --html report.html
      - if: ${{ !cancelled() && hashFiles('summary.md') != '' }}
        run: cat summary.md >> "$GITHUB_STEP_SUMMARY"
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v7
        with:
          name: turncoat-report
          path: |
            gate.xml
            report.html
