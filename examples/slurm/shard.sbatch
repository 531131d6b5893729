#!/bin/bash
# One shard of a sweep. submit.sh passes CONFIG and OUT.
#SBATCH --job-name=kvstress-shard
#SBATCH --cpus-per-task=8
#SBATCH --mem=4G
#SBATCH --time=04:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=B:USR1@120
set -euo pipefail

# After preemption or a node's failure Slurm starts this script again, and the same command resumes.
"$KVSTRESS" run --config "$1" --shard auto --out "$2/shards/$SLURM_ARRAY_TASK_ID" \
  --threads "$SLURM_CPUS_PER_TASK" &
worker=$!

# Slurm does not requeue a job that reaches its time limit, so the job asks shortly before that.
trap 'scontrol requeue "${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID"' USR1
trap 'kill -TERM "$worker" 2> /dev/null || true' TERM

# A signal ends a wait early. Only the worker's own status may end the job.
while kill -0 "$worker" 2> /dev/null; do
  wait "$worker" || true
done
wait "$worker"
