"""Okhrimenko and Kovtun's integers with spare carry bits."""
