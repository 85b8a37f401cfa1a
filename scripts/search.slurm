#!/usr/bin/env bash
# One search on several nodes. Run `bash scripts/setup.sh postgres` once, then, from the checkout:
#
#   export GANFORGE_STORAGE=postgresql://USER@HOST/DATABASE    # the password goes in ~/.pgpass
#   sbatch scripts/search.slurm --config cifar10 --exp_name cifar
#
# Outside a checkout, set GANFORGE to the installed command. Every node runs the same command and joins one
# study, and they need no common disk. A job that is preempted, loses a node or runs out of time continues
# from its last save when it is requeued or submitted again.
#
#SBATCH --job-name=ganforge-search
#SBATCH --nodes=4
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=2
#SBATCH --cpus-per-task=8
#SBATCH --time=24:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=TERM@120
set -euo pipefail
cd "${SLURM_SUBMIT_DIR:-.}"
# From Slurm 22.05 until 23.11, srun does not inherit --cpus-per-task.
export SRUN_CPUS_PER_TASK="${SLURM_CPUS_PER_TASK:-1}"
exec srun "${GANFORGE:-.venv/bin/ganforge}" search \
  --storage "${GANFORGE_STORAGE:?set it to the URL of a PostgreSQL database}" "$@"
