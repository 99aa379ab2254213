"""What is kept on disk: the folders of runs and studies, checkpoints and metric logs."""
