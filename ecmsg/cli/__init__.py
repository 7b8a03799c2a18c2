"""The commands, the chat screen and all rendering."""
