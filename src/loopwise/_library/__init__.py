"""The array functions that need loops, branches or derivative rules, written in loopwise."""
