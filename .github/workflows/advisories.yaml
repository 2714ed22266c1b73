name: Advisories
on:
  schedule:
    - cron: "0 6 * * 1"
  workflow_call:
permissions:
  contents: read
jobs:
  check:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v7
      - run: cargo install --locked cargo-deny@0.19.0
      - run: cargo deny --workspace --locked check
