"""The process and the machine: XLA, calls into TensorFlow, threads, memory and signals."""
