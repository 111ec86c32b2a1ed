#!/bin/bash
#SBATCH --job-name=dspherelets
#SBATCH --output=dspherelets-%j.log
#SBATCH --open-mode=append
#SBATCH --cpus-per-task=2
#SBATCH --mem=8G
#SBATCH --time=04:00:00
#SBATCH --requeue

# Fit on SLURM. This job is the driver, and submits the worker jobs itself. From a shell in
# which dspherelets runs, give it the arguments of `dspherelets fit`:
#
#     sbatch workflows/fit.sbatch input.zarr result.zarr -d 2
#     JOBS=16 CORES=8 MEMORY=32GB sbatch workflows/fit.sbatch input.zarr result.zarr -d 2
#
# SBATCH_PARTITION and SBATCH_ACCOUNT, if set, apply to the driver and to the workers.
# If the job is killed or runs out of time, submit the same command again: it resumes.

set -euo pipefail

# What follows is a cluster file; cluster-config.yaml explains its keys.
exec dspherelets fit "$@" --cluster /dev/stdin <<YAML
type: slurm
jobs: ${JOBS:-2}
cores: ${CORES:-4}
processes: ${CORES:-4}
memory: ${MEMORY:-8GB}
walltime: ${WALLTIME:-04:00:00}
log_directory: dspherelets-${SLURM_JOB_ID}-workers
YAML
