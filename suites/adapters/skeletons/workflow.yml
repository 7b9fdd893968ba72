name: grantlab

on: pull_request

permissions:
  contents: read

jobs:
  oauth:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v6
      - id: cache
        uses: actions/cache@v5
        with:
          path: ~/.cargo/bin/grantlab
          key: grantlab-{version}-${{ runner.os }}-${{ runner.arch }}
      - if: steps.cache.outputs.cache-hit != 'true'
        run: cargo install --locked grantlab --version {version}
      # Build or install your client here.
      - run: grantlab run --target grantlab.toml --baseline grantlab-baseline.toml --out grantlab-out
      - if: always()
        uses: actions/upload-artifact@v6
        with:
          name: grantlab
          path: grantlab-out
