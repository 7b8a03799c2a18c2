"""What several commands need: options, opening an account, and all rendering."""
