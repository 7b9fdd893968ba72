name: Pull request

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  checks:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v6
      - uses: docker://rhysd/actionlint:1.7.12
      - uses: actions/cache@v5
        with:
          path: |
            ~/.cargo/registry
            target
          key: checks-${{ runner.os }}-${{ hashFiles('Cargo.lock') }}
          restore-keys: checks-${{ runner.os }}-
      - run: .ci/run
        env:
          CHROMIUM: /usr/bin/google-chrome

  macos:
    runs-on: macos-latest
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v6
      - run: cargo test --locked --workspace --lib --test portable --test world
      - run: make run

  windows-client:
    runs-on: windows-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v6
      - run: cargo test --locked --package mcp-grant --lib
      - run: cargo run --locked --package mcp-grant -- --version

  gate:
    runs-on: ubuntu-latest
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v6
      - uses: ./
        with:
          target: mcp-grant
