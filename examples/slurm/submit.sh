#!/bin/bash
# Runs a sweep as a Slurm job array, then merges and gates it in a dependent job.
#
#   submit.sh CONFIG OUT [SHARDS [SBATCH OPTION..]]
#
# OUT must be on a file system that all nodes share. Submitting again resumes whatever is missing.
# KVSTRESS names the program (default: kvstress), and MAX_DROP the gate's margin (default: 0.05).
set -euo pipefail

if (($# < 2)); then
  echo "usage: $0 CONFIG OUT [SHARDS [SBATCH OPTION..]]" >&2
  exit 2
fi
config=$1
out=$2
shards=${3:-8}
options=("${@:4}")
here=$(dirname "$(realpath "$0")")
KVSTRESS=$(realpath "$(command -v "${KVSTRESS:-kvstress}")")
export KVSTRESS MAX_DROP=${MAX_DROP:-0.05}

# Compute nodes often have no network. Offline, all shards also use the commit fetched here.
"$KVSTRESS" fetch --config "$config" > /dev/null
export HF_HUB_OFFLINE=1

# A job may start days from now, so it reads a copy that later edits cannot reach.
mkdir -p "$out/logs"
copy=$(mktemp "$out/logs/config-XXXXXX.json")
cp "$config" "$copy"

array=$(sbatch --parsable --array="0-$((shards - 1))" --output="$out/logs/shard-%a.log" \
  "${options[@]}" "$here/shard.sbatch" "$copy" "$out")
array=${array%%;*}
gate=$(sbatch --parsable --dependency="afterok:$array" --output="$out/logs/gate.log" \
  "${options[@]}" "$here/gate.sbatch" "$out")
echo "Shards: job $array. Merge and gate: job ${gate%%;*}, which writes $out/run."
