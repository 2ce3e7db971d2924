"""A trained run: its storage, its migrations, and whether it suits a log."""
