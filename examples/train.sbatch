#!/usr/bin/env bash
# Trains on all the job's nodes but the last, which stands by to replace a lost one.
# The arguments are those of `shardwright train`:
#
#   sbatch --nodes 5 --gpus-per-node 8 examples/train.sbatch \
#       --model Qwen/Qwen3-8B --data chats.jsonl --out /shared/tuned --tp 8 --dp 4
#
#SBATCH --ntasks-per-node=1
#SBATCH --exclusive
#SBATCH --no-kill
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=USR1@300

# Five minutes before the time limit, SIGUSR1 has the job save and stop. With --resume, the same
# submission then goes on from there, as it does after a requeue.
srun --no-kill --kill-on-bad-exit=0 \
  shardwright train --spare-nodes 1 --save-every 100 --resume "$@"
