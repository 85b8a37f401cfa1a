#!/usr/bin/env bash
# One run on every GPU of several nodes. Run `bash scripts/setup.sh` once, then, from the checkout:
#
#   sbatch scripts/train.slurm --config auto --data_path photos --time_budget 20h --exp_name photos
#
# Outside a checkout, set GANFORGE to the installed command. --log_dir must be on a disk that all nodes share.
# A job that is preempted, loses a node or runs out of time continues from its last save when it is
# requeued or submitted again.
#
#SBATCH --job-name=ganforge-train
#SBATCH --nodes=2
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
exec srun "${GANFORGE:-.venv/bin/ganforge}" train --multiprocessing_distributed --resume auto "$@"
