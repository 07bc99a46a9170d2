"""From legal `nn` to a proven binary: tuning and self-repair, which each build it many times."""
