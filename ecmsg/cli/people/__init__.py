"""The commands for contacts, groups, devices and the account itself."""
