#!/bin/bash
# One knowlab worker, as a batch job. It takes its settings from the shell that submits it.
# What it may use is asked for on the command line, and it keeps to that:
#   sbatch --gres=gpu:1 --cpus-per-task=4 --mem=32G worker.sbatch
#SBATCH --job-name=knowlab
#SBATCH --nodes=1
#SBATCH --ntasks=1
#SBATCH --time=4:00:00
#SBATCH --open-mode=append
# Before the time limit, its runs save and go back in line. Allow KNOWLAB_STOP_GRACE_SECONDS + 60.
#SBATCH --signal=B:TERM@180
set -eu

: "${KNOWLAB_DATABASE_URL:?the job has no settings; submit it with --export=ALL}"

# Models come from the cache that `knowlab fetch` fills. 0 is for nodes that reach the hub.
export HF_HUB_OFFLINE="${HF_HUB_OFFLINE:-1}"

# Runs that need no card must not keep a card's allocation alive.
if [[ -n "${SLURM_JOB_GPUS:-}" ]]; then
  export KNOWLAB_CPU_THREADS="${KNOWLAB_CPU_THREADS:-0}"
fi

# With exec, Slurm's signal goes to the worker itself.
exec knowlab worker --idle-exit "${1:-300}"
