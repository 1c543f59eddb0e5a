#!/bin/sh
# Two GPUs in shared mode. Submit it with: qsub pbs-job.sh
#PBS -l select=1:ngpus=2:gpu_mode=shared

gpumode status
