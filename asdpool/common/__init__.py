"""What every stage stands on. Nothing here imports another part of asdpool."""
