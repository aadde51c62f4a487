"""From run folders to tables and curves. Imports neither torch nor Lightning."""
