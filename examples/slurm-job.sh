#!/bin/sh
# Four ranks on one GPU, which takes shared mode. Submit it with: sbatch slurm-job.sh
#SBATCH --nodes=1
#SBATCH --ntasks=4
#SBATCH --gres=gpu:1
#SBATCH --comment=gpu_mode=shared

gpumode status
srun hostname
