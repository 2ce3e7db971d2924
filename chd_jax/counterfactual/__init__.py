"""The log as it would have been without some events, and what preventing each mark avoids."""
