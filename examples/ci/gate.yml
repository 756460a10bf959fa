# Copy to .github/workflows/, beside a turncoat.toml from `turncoat init`.
# Set the repository variable TURNCOAT_PACKAGE to what pip should install: the URL of a release's
# Linux wheel, or git+https://HOST/OWNER/turncoat@TAG, which compiles it.
name: Prompt injection gate

on: pull_request

permissions:
  contents: read

jobs:
  gate:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
      # GitHub gives no secret to a fork's or Dependabot's pull request, which must not pass untested.
      - run: ': "${KEY:?this run was given no key, so nothing can be measured}"'
        env:
          KEY: ${{ secrets.NEBIUS_API_KEY }} # or your provider's key
      - run: pipx install "${TURNCOAT_PACKAGE:?set this repository variable}"
        env:
          TURNCOAT_PACKAGE: ${{ vars.TURNCOAT_PACKAGE }}

      # Exit 1 is a failed gate and 3 is too little evidence. Both fail the job.
      - run: turncoat bench --junit gate.xml --markdown summary.md --html report.html
        env:
          NEBIUS_API_KEY: ${{ secrets.NEBIUS_API_KEY }} # or your provider's key

      - if: ${{ !cancelled() && hashFiles('summary.md') != '' }}
        run: cat summary.md >> "$GITHUB_STEP_SUMMARY"
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v7
        with:
          name: turncoat-report
          path: |
            gate.xml
            report.html
