"""The studies, and algorithms that exist to be studied. docs/analysis.md is the manual."""
