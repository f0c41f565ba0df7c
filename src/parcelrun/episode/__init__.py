"""The loop, budgets, stop reasons and resume."""
