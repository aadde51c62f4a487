"""Running a step as one native call on a CPU, or as a CUDA graph."""
