"""The commands: flags in, one library call, text out."""
