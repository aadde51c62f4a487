"""What every algorithm is built on: the base classes, the optimiser and the compiled update."""
