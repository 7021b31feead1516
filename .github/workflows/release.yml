# A tag such as v0.2.0 makes a draft release, with an archive and a wheel for each system.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

env:
  # ci.yml names the same version.
  RUSTUP_TOOLCHAIN: 1.95.0

defaults:
  run:
    shell: bash

jobs:
  test:
    uses: ./.github/workflows/ci.yml

  build:
    strategy:
      matrix:
        os: [ubuntu-24.04, ubuntu-24.04-arm, macos-15-intel, macos-15, windows-2025]
    runs-on: ${{ matrix.os }}
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.13"
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - run: scripts/release
      - name: Run the main job from the wheel, and check its version against the tag
        run: |
          python -m pip install --no-index target/dist/*.whl
          test "$(gguf-toolkit --version)" = "gguf ${GITHUB_REF_NAME#v}"
          gguf merge fixtures/tiny --require-checksums -o target/tiny.gguf
          cmp target/tiny.gguf fixtures/whole/tiny.gguf
      - uses: actions/upload-artifact@v7
        with:
          name: ${{ matrix.os }}
          path: target/dist/*
          if-no-files-found: error

  draft:
    needs: [test, build]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v7
      - uses: actions/download-artifact@v8
        with:
          path: dist
          merge-multiple: true
      - run: gh release create "$GITHUB_REF_NAME" --draft --notes-file CHANGELOG.md dist/*
        env:
          GH_TOKEN: ${{ github.token }}
