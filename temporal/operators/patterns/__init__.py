"""Pattern matching: a compiled backtracking search, and the operators that keep its input and revise its output."""
