name: grantlab
description: Races your MCP client against fake OAuth servers, and fails the job if it breaks a rule
branding:
  icon: lock
  color: blue

inputs:
  target:
    description: The client, as the name of a built-in target or the path of a target file
  adapter:
    description: The command that starts your adapter, in place of `target`
  command:
    description: "`run`, `fuzz` or `explore`; or `report`, to merge the shards that earlier jobs ran"
    default: run
  args:
    description: More arguments for the command, quoted as in a shell, but with nothing expanded
  baseline:
    description: The file that lists known failures
  seed:
    description: The seed of the generated plans. All the shards of a run need the same one
  shard:
    description: "`K/N`: run only part K of N, and leave the summary to a later `report` job"
  out:
    description: The folder for the reports
    default: grantlab-report
  artifact:
    description: The name under which the reports are uploaded, unique to each run in a workflow. Empty uploads nothing
    default: grantlab
  install:
    description: "`false` uses the `grantlab` on PATH instead of building this version"
    default: "true"

outputs:
  report:
    description: The path of `report.json`
    value: ${{ steps.run.outputs.report }}

runs:
  using: composite
  steps:
    - id: sources
      if: inputs.install == 'true'
      shell: bash
      run: '"$GITHUB_ACTION_PATH/.github/action/install.sh" key'
    - id: cache
      if: inputs.install == 'true'
      uses: actions/cache/restore@v5
      with:
        path: ${{ runner.temp }}/grantlab-install
        key: ${{ steps.sources.outputs.key }}
    - if: inputs.install == 'true'
      shell: bash
      run: '"$GITHUB_ACTION_PATH/.github/action/install.sh" build'
    # Saved now, since the automatic save is skipped when the gate fails.
    - if: inputs.install == 'true' && steps.cache.outputs.cache-hit != 'true'
      uses: actions/cache/save@v5
      with:
        path: ${{ runner.temp }}/grantlab-install
        key: ${{ steps.sources.outputs.key }}

    - if: inputs.command == 'report'
      uses: actions/download-artifact@v7
      with:
        pattern: ${{ inputs.artifact }}-shard-*
        path: ${{ runner.temp }}/grantlab-shards/${{ inputs.artifact }}

    # Inputs reach the script as variables, so that none is ever read as shell code.
    - id: run
      shell: bash
      run: '"$GITHUB_ACTION_PATH/.github/action/run.sh"'
      env:
        INPUT_TARGET: ${{ inputs.target }}
        INPUT_ADAPTER: ${{ inputs.adapter }}
        INPUT_COMMAND: ${{ inputs.command }}
        INPUT_ARGS: ${{ inputs.args }}
        INPUT_BASELINE: ${{ inputs.baseline }}
        INPUT_SEED: ${{ inputs.seed }}
        INPUT_SHARD: ${{ inputs.shard }}
        INPUT_OUT: ${{ inputs.out }}
        INPUT_ARTIFACT: ${{ inputs.artifact }}

    - if: ${{ !cancelled() && inputs.artifact != '' && steps.run.outputs.report != '' }}
      uses: actions/upload-artifact@v6
      with:
        name: ${{ steps.run.outputs.artifact }}
        path: ${{ inputs.out }}
        overwrite: true
