#!/usr/bin/env bash
# Runs grantlab as the inputs of action.yml say, then publishes its annotations and the job summary.
set -euo pipefail

refuse() {
    echo "::error title=grantlab::$1"
    exit 2
}

arguments=("$INPUT_COMMAND" "--out=$INPUT_OUT")
case $INPUT_COMMAND in
run | fuzz | explore)
    [[ -z $INPUT_TARGET ]] || arguments+=("--target=$INPUT_TARGET")
    [[ -z $INPUT_ADAPTER ]] || arguments+=("--adapter=$INPUT_ADAPTER")
    [[ -z $INPUT_BASELINE ]] || arguments+=("--baseline=$INPUT_BASELINE")
    [[ -z $INPUT_SEED ]] || arguments+=("--seed=$INPUT_SEED")
    [[ -z $INPUT_SHARD ]] || arguments+=("--shard=$INPUT_SHARD")
    # grantlab would test its own client, and the job would pass whatever yours does.
    [[ -n $INPUT_TARGET$INPUT_ADAPTER ]] || refuse "Say which client to test, with the input 'target' or 'adapter'."
    ;;
report)
    shards=$RUNNER_TEMP/grantlab-shards/$INPUT_ARTIFACT
    [[ -d $shards ]] || refuse "No shard has uploaded a report under this job's 'artifact' name."
    while IFS= read -r -d '' shard; do arguments+=("$shard"); done < <(find "$shards" -name report.json -print0)
    ;;
*) refuse "The input 'command' must be run, fuzz, explore or report." ;;
esac

# xargs splits at spaces and honours quotes, but expands nothing.
if [[ $INPUT_ARGS == *[![:space:]]* ]]; then
    words=$(xargs printf '%s\n' <<<"$INPUT_ARGS") || refuse "The input 'args' has an unmatched quote."
    while IFS= read -r word; do arguments+=("$word"); done <<<"$words"
fi

# The log quotes the client, and the runner must take none of that for a command.
token=$(od -An -N16 -tx1 /dev/urandom | tr -d ' \n')
echo "::stop-commands::$token"
status=0
grantlab "${arguments[@]}" 2>&1 || status=$?
echo "::$token::"
((status <= 1)) || refuse "grantlab could not do its job. The log of this step says why."

{
    echo "report=$INPUT_OUT/report.json"
    echo "artifact=$INPUT_ARTIFACT${INPUT_SHARD:+-shard-${INPUT_SHARD/\//-of-}}"
} >>"$GITHUB_OUTPUT"

if [[ -z $INPUT_SHARD ]]; then
    grantlab report --format github -- "$INPUT_OUT/report.json" || (($? == 1))
    cat -- "$INPUT_OUT/report.md" >>"$GITHUB_STEP_SUMMARY"
fi
exit "$status"
