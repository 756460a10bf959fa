# Attaches binaries and wheels to a tag's GitHub release. It publishes to no package registry.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  build:
    strategy:
      matrix:
        include:
          - { os: ubuntu-24.04, target: x86_64-unknown-linux-gnu }
          - { os: ubuntu-24.04-arm, target: aarch64-unknown-linux-gnu }
          - { os: macos-15, target: aarch64-apple-darwin }
          - { os: macos-15-intel, target: x86_64-apple-darwin }
          - { os: windows-2025, target: x86_64-pc-windows-msvc }
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    env:
      TARGET: ${{ matrix.target }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      # On Linux this builds against an old glibc, so the binary also runs on older systems.
      - uses: PyO3/maturin-action@v1
        with:
          target: ${{ matrix.target }}
          rust-toolchain: "1.95"
          manylinux: "2_28"
          args: --release --locked --out wheels
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - name: Check that the wheel is this version, and does its job in an empty folder
        run: |
          python -m pip install --no-index wheels/*.whl
          cd "$(mktemp -d)"
          test "$(turncoat --version)" = "turncoat ${GITHUB_REF_NAME#v}"
          turncoat init
          turncoat bench
      - name: Pack the same binary by itself
        run: |
          mkdir dist
          cp wheels/*.whl dist/
          if [ "$RUNNER_OS" = Windows ]; then
            7z a "dist/turncoat-$TARGET.zip" "./target/$TARGET/release/turncoat.exe" LICENSE
          else
            tar -czf "dist/turncoat-$TARGET.tar.gz" LICENSE -C "target/$TARGET/release" turncoat
          fi
      - uses: actions/upload-artifact@v7
        with:
          name: ${{ matrix.target }}
          path: dist
          if-no-files-found: error

  release:
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v8
        with:
          merge-multiple: true
      - run: |
          sha256sum turncoat-* > SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes turncoat-* SHA256SUMS
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
