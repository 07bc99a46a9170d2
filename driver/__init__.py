"""The compile pipeline: passes and targets by name, and what a compile returns."""
