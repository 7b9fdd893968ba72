name: Nightly soak

on:
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  shard:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        command: [run, fuzz, explore]
        shard: [1, 2, 3, 4]
        include:
          - { command: run, args: --slow }
          - { command: fuzz, args: --plans 40000 }
          - { command: explore, args: --processes 3 }
    steps:
      - uses: actions/checkout@v6
      - uses: ./
        with:
          target: mcp-grant
          command: ${{ matrix.command }}
          args: ${{ matrix.args }}
          seed: ${{ github.run_id }}
          shard: ${{ matrix.shard }}/4
          artifact: ${{ matrix.command }}

  merge:
    needs: shard
    if: ${{ !cancelled() }}
    runs-on: ubuntu-latest
    timeout-minutes: 20
    strategy:
      fail-fast: false
      matrix:
        command: [run, fuzz, explore]
    steps:
      - uses: actions/checkout@v6
      - uses: ./
        with:
          command: report
          artifact: ${{ matrix.command }}
