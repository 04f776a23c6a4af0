"""The machinery round a training: folders, checkpoints, keys, stored records, workers and Slurm."""
