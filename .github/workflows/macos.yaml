name: macOS
on:
  pull_request:
  push:
    branches: [main]
permissions:
  contents: read
jobs:
  lint:
    runs-on: macos-26
    steps:
      - uses: actions/checkout@v7
      - run: rustup toolchain install 1.100 --component clippy
      - run: cargo +1.100 clippy --workspace --all-targets --locked -- -D warnings
