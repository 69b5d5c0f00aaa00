"""The `beholder-hooks` command."""
