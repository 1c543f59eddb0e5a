#!/bin/sh
# Two GPUs in shared mode. Submit it with: qsub gridengine-job.sh
#$ -S /bin/sh
#$ -l gpu=2,gpu_mode=shared

echo "My GPUs: $CUDA_VISIBLE_DEVICES"
gpumode status
