#!/bin/bash
# Joins the shards and judges the result. submit.sh passes OUT. The job's exit code is the gate's.
#SBATCH --job-name=kvstress-gate
#SBATCH --mem=2G
#SBATCH --time=00:30:00
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --kill-on-invalid-dep=yes
set -euo pipefail

"$KVSTRESS" merge "$1"/shards/* --out "$1/run"
"$KVSTRESS" gate "$1/run" --max-drop "$MAX_DROP" --junit "$1/gate.xml"
