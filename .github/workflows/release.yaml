name: Release
on:
  push:
    tags: ["v*"]
permissions:
  contents: read
jobs:
  advisories:
    uses: ./.github/workflows/advisories.yaml
  build:
    strategy:
      matrix:
        include:
          - {runner: macos-14, target: aarch64-apple-darwin}
          - {runner: macos-14, target: x86_64-apple-darwin}
          # The oldest, so that the binary asks for the oldest C library.
          - {runner: ubuntu-22.04, target: x86_64-unknown-linux-gnu}
          - {runner: ubuntu-22.04-arm, target: aarch64-unknown-linux-gnu}
    runs-on: ${{ matrix.runner }}
    env:
      TARGET: ${{ matrix.target }}
    steps:
      - uses: actions/checkout@v7
      - run: rustup update stable && rustup target add "$TARGET"
      - run: .ci/archive "$TARGET" "$GITHUB_REF_NAME"
      - uses: actions/upload-artifact@v7
        with:
          name: ${{ matrix.target }}
          path: target/archives/*.tar.gz
  publish:
    needs: [advisories, build]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-node@v7
        with:
          node-version: 26
      - uses: actions/download-artifact@v8
        with:
          merge-multiple: true
          path: release
      - run: node packaging/build.mjs release "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY/releases/download/$GITHUB_REF_NAME"
      - run: cd release && sha256sum ./*.tar.gz ./*.tgz >SHA256SUMS
      - run: gh release create "$GITHUB_REF_NAME" --draft --verify-tag --notes "See CHANGELOG.md." release/*
        env:
          GH_REPO: ${{ github.repository }}
          GH_TOKEN: ${{ github.token }}
